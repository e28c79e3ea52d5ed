//! A decoded payload of any format: a tree laid out flat, in buffers that the next message reuses.

use std::ops::Range;

use super::Refusal;
use crate::number::Number;

pub const MAX_DEPTH: usize = 32;
pub const MAX_NODES: usize = 4096;
pub const MAX_PATH_BYTES: usize = 512;

/// A position in [`Document::nodes`]. The root is 0, and a parent comes before its children.
pub type NodeId = usize;

/// A stretch of the document's text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// Some of its bytes.
    pub fn part(self, range: Range<usize>) -> Span {
        Span { start: self.start + range.start as u32, end: self.start + range.end as u32 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    Object,
    Array,
    /// Also `nan`, and whatever else stands where a value should.
    Null,
    Bool(bool),
    Number(Number),
    Text(Span),
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub content: Content,
    /// Empty for the root and for an array's items.
    pub key: Span,
    pub depth: u8,
    path_bytes: u16,
    parent: u16,
    /// The node after this one's last descendant.
    end: u16,
}

#[derive(Default)]
pub struct Document {
    nodes: Vec<Node>,
    text: String,
    open: Option<NodeId>,
    /// What was repaired or lost in decoding.
    pub remarks: Vec<&'static str>,
}

/// A state of the document to go back to.
#[derive(Clone, Copy)]
pub struct Mark {
    nodes: usize,
    text: usize,
    remarks: usize,
    open: Option<NodeId>,
}

impl Document {
    /// Empty, with room for just this text.
    pub fn for_text(text: &str) -> Document {
        Document {
            nodes: Vec::with_capacity(1),
            text: String::with_capacity(text.len()),
            ..Document::default()
        }
    }

    pub fn clear(&mut self) {
        self.rewind(Mark { nodes: 0, text: 0, remarks: 0, open: None });
    }

    pub fn mark(&self) -> Mark {
        Mark { nodes: self.nodes.len(), text: self.text.len(), remarks: self.remarks.len(), open: self.open }
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.nodes.truncate(mark.nodes);
        self.text.truncate(mark.text);
        self.remarks.truncate(mark.remarks);
        self.open = mark.open;
    }

    pub fn store(&mut self, text: &str) -> Span {
        self.store_with(|buffer| buffer.push_str(text))
    }

    pub fn store_with(&mut self, write: impl FnOnce(&mut String)) -> Span {
        let start = self.text.len() as u32;
        write(&mut self.text);
        Span { start, end: self.text.len() as u32 }
    }

    /// Adds a node to the open object or array. A new object or array stays open until [`Self::close`].
    #[inline(always)]
    pub fn push(&mut self, key: Span, content: Content) -> Result<(), Refusal> {
        let id = self.nodes.len();
        let (depth, above) =
            self.open.map_or((0, 0), |open| (self.nodes[open].depth + 1, self.nodes[open].path_bytes));
        let path_bytes = usize::from(above) + (key.end - key.start) as usize;
        if id >= MAX_NODES {
            return Err(Refusal::TooManyFields);
        } else if usize::from(depth) > MAX_DEPTH {
            return Err(Refusal::TooDeep);
        } else if path_bytes > MAX_PATH_BYTES {
            return Err(Refusal::NameTooLong);
        }
        let content = match content {
            Content::Number(Number::Float(float)) if !float.is_finite() => Content::Null,
            other => other,
        };
        let parent = self.open.unwrap_or(0) as u16;
        self.nodes.push(Node {
            content,
            key,
            depth,
            path_bytes: path_bytes as u16,
            parent,
            end: id as u16 + 1,
        });
        if matches!(content, Content::Object | Content::Array) {
            self.open = Some(id);
        }
        Ok(())
    }

    /// [`Self::push`] with a key that is not stored yet.
    pub fn push_named(&mut self, name: &str, content: Content) -> Result<(), Refusal> {
        let key = self.store(name);
        self.push(key, content)
    }

    pub fn push_text(&mut self, name: &str, text: &str) -> Result<(), Refusal> {
        let text = self.store(text);
        self.push_named(name, Content::Text(text))
    }

    pub fn close(&mut self) {
        if let Some(open) = self.open {
            self.nodes[open].end = self.nodes.len() as u16;
            self.open = self.parent(open);
        }
    }

    pub fn replace_last(&mut self, content: Content) {
        if let Some(last) = self.nodes.last_mut() {
            last.content = content;
        }
    }

    pub fn remark(&mut self, remark: &'static str) {
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn content(&self, id: NodeId) -> Content {
        self.nodes[id].content
    }

    pub fn str(&self, span: Span) -> &str {
        &self.text[span.start as usize..span.end as usize]
    }

    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.text.as_bytes()[span.start as usize..span.end as usize]
    }

    pub fn key(&self, id: NodeId) -> &str {
        self.str(self.nodes[id].key)
    }

    pub fn text(&self, id: NodeId) -> Option<&str> {
        match self.content(id) {
            Content::Text(span) => Some(self.str(span)),
            _ => None,
        }
    }

    pub fn is_leaf(&self, id: NodeId) -> bool {
        !matches!(self.content(id), Content::Object | Content::Array)
    }

    pub fn parent(&self, id: NodeId) -> Option<NodeId> {
        (id > 0).then(|| usize::from(self.nodes[id].parent))
    }

    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        let end = usize::from(self.nodes[id].end);
        let within = move |child: NodeId| (child < end).then_some(child);
        std::iter::successors(within(id + 1), move |&child| within(usize::from(self.nodes[child].end)))
    }
}
