//! What an expression is known to be, without a message to run it on.

/// What a field is read as when it is false or 0.
const FALSE: &str = "false";

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    /// Also `True` and `False`, as Jinja writes them. It is empty for `none`, and for an entity's earlier state.
    Text(String),
    Linear(Linear),
    Cases(Cases),
    List(Vec<Value>),
    Unknown,
}

/// `field * scale + offset`
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    pub path: String,
    pub scale: f64,
    pub offset: f64,
    /// Its sign is dropped or its range is cut, which leaves the field's unit known only if nothing is added.
    pub is_clipped: bool,
}

/// Texts that are chosen by what a field equals.
#[derive(Clone, Debug, PartialEq)]
pub struct Cases {
    pub path: String,
    /// A value of the field, and the text for it.
    pub listed: Vec<(String, String)>,
    pub otherwise: String,
}

impl Linear {
    pub fn is_identity(&self) -> bool {
        self.scale == 1.0 && self.offset == 0.0 && !self.is_clipped
    }

    pub fn is_usable(&self) -> bool {
        let keeps_unit = !self.is_clipped || self.scale > 0.0 && self.offset == 0.0;
        keeps_unit && self.scale.is_normal() && self.offset.is_finite()
    }
}

impl Value {
    pub const NOTHING: Value = Value::Text(String::new());

    pub fn field(path: String) -> Value {
        Value::Linear(Linear { path, scale: 1.0, offset: 0.0, is_clipped: false })
    }

    pub fn truth(truth: bool) -> Value {
        Value::Text(if truth { "True" } else { "False" }.into())
    }

    /// The field that it is, unchanged.
    pub fn path(&self) -> Option<&str> {
        match self {
            Value::Linear(linear) if linear.is_identity() => Some(&linear.path),
            _ => None,
        }
    }

    pub fn constant(&self) -> Option<String> {
        match self {
            Value::Number(number) => Some(number.to_string()),
            Value::Text(text) => Some(text.clone()),
            _ => None,
        }
    }

    pub fn arithmetic(self, operator: &str, other: Value) -> Value {
        use Value::Number;
        let mapped = |field: Linear, by: f64, plus: f64| {
            Value::Linear(Linear { scale: field.scale * by, offset: field.offset * by + plus, ..field })
        };
        match (self, operator, other) {
            (Number(a), "+", Number(b)) => Number(a + b),
            (Number(a), "-", Number(b)) => Number(a - b),
            (Number(a), "*", Number(b)) => Number(a * b),
            (Number(a), "/", Number(b)) => Number(a / b),
            // Only these powers are the same on every processor.
            (Number(a), "**", Number(b)) if b.fract() == 0.0 && b.abs() <= 64.0 => {
                let power = (0..b.abs() as u8).fold(1.0, |power, _| power * a);
                Number(if b < 0.0 { 1.0 / power } else { power })
            }
            (Value::Linear(field), "+", Number(n)) | (Number(n), "+", Value::Linear(field)) => {
                mapped(field, 1.0, n)
            }
            (Value::Linear(field), "-", Number(n)) => mapped(field, 1.0, -n),
            (Number(n), "-", Value::Linear(field)) => mapped(field, -1.0, n),
            (Value::Linear(field), "*", Number(n)) | (Number(n), "*", Value::Linear(field)) => {
                mapped(field, n, 0.0)
            }
            (Value::Linear(field), "/", Number(n)) => mapped(field, 1.0 / n, 0.0),
            _ => Value::Unknown,
        }
    }

    pub fn equals(&self, other: &Value) -> Value {
        let Some((path, literal)) = self.path().zip(other.constant()).or(other.path().zip(self.constant()))
        else {
            return Value::Unknown;
        };
        let literal = match literal.as_str() {
            // A field that is missing is no reading anyway.
            "" => return Value::truth(false),
            "0" | "False" => FALSE.into(),
            "1" | "True" => "true".into(),
            _ => literal,
        };
        Value::Cases(Cases {
            path: path.into(),
            listed: vec![(literal, "True".into())],
            otherwise: "False".into(),
        })
    }

    pub fn negated(self) -> Value {
        self.choose(Value::truth(false), Value::truth(true))
    }

    /// `yes if self else no`
    pub fn choose(self, yes: Value, no: Value) -> Value {
        let holds = |text: &str| !["", "False", "0"].contains(&text);
        if let Some(constant) = self.constant() {
            return if holds(&constant) { yes } else { no };
        }
        let is_unknown = self == Value::Unknown;
        let test = match self {
            Value::Cases(cases) => Some(cases),
            other => other.path().map(|path| Cases {
                path: path.into(),
                listed: vec![(FALSE.into(), "False".into())],
                otherwise: "True".into(),
            }),
        };
        let cases = test.and_then(|Cases { path, listed, otherwise }| {
            let branch = |text: &str| if holds(text) { &yes } else { &no };
            let listed = listed.into_iter().map(|(literal, text)| Some((literal, branch(&text).constant()?)));
            let mut listed = listed.collect::<Option<Vec<_>>>()?;
            let otherwise = match branch(&otherwise) {
                Value::Cases(further) if further.path == path => {
                    listed.extend(further.listed.iter().cloned());
                    further.otherwise.clone()
                }
                other => other.constant()?,
            };
            Some(Cases { path, listed, otherwise })
        });
        match (cases, yes, no) {
            (Some(cases), ..) => Value::Cases(cases),
            (_, yes, no) if yes == no => yes,
            (_, field @ Value::Linear(_), Value::Number(_))
            | (_, Value::Number(_), field @ Value::Linear(_)) => {
                if is_unknown {
                    field.clipped()
                } else {
                    field
                }
            }
            (_, field @ Value::Linear(_), Value::Text(_)) | (_, Value::Text(_), field @ Value::Linear(_)) => {
                field
            }
            (_, cases @ Value::Cases(_), other) | (_, other, cases @ Value::Cases(_))
                if other == Value::NOTHING =>
            {
                cases
            }
            _ => Value::Unknown,
        }
    }

    fn clipped(self) -> Value {
        match self {
            Value::Linear(field) if field.scale > 0.0 && field.offset == 0.0 => {
                Value::Linear(Linear { is_clipped: true, ..field })
            }
            _ => Value::Unknown,
        }
    }

    /// A filter, a method, or a function of which this is the first argument.
    pub fn apply(self, name: &str, arguments: &[Value]) -> Value {
        let is_wordy = |value: &Value, marks: &[char]| {
            value.constant().is_some_and(|text| !text.contains(char::is_numeric) && !text.contains(marks))
        };
        match (name, arguments) {
            // A second argument of `int` is a base.
            ("int", [] | [_]) | ("float" | "round" | "is_defined" | "string" | "trim" | "strip", _) => self,
            ("default" | "d", [Value::Linear(_), ..]) => Value::Unknown,
            ("default" | "d" | "from_json", _) => self,
            ("lower" | "upper", []) => {
                self.recased(if name == "lower" { str::to_lowercase } else { str::to_uppercase })
            }
            ("replace", [old, new]) if is_wordy(old, &['.', '-']) && is_wordy(new, &['-']) => match self {
                // It may be one word for a state that becomes another.
                Value::Linear(_) if new.constant().is_some_and(|new| ["", "."].contains(&new.as_str())) => {
                    self
                }
                _ => Value::Unknown,
            },
            ("multiply", [by, ..]) => self.arithmetic("*", by.clone()),
            ("add", [more, ..]) => self.arithmetic("+", more.clone()),
            ("iif", []) => self.negated().negated(),
            ("iif", [yes, no, ..]) => self.choose(yes.clone(), no.clone()),
            ("is_number" | "has_value", []) => Value::truth(true),
            ("abs", []) => self.clipped(),
            ("min" | "max", _) => {
                let mut all = if let Value::List(items) = self { items } else { vec![self] };
                all.extend_from_slice(arguments);
                all.retain(|item| !matches!(item, Value::Number(_)));
                all.pop().filter(|_| all.is_empty()).map_or(Value::Unknown, Value::clipped)
            }
            _ => Value::Unknown,
        }
    }

    /// A field's own case does not count when it is read.
    fn recased(self, change: fn(&str) -> String) -> Value {
        match self {
            Value::Text(text) => Value::Text(change(&text)),
            Value::Cases(mut cases) => {
                for text in cases.listed.iter_mut().map(|(_, text)| text).chain([&mut cases.otherwise]) {
                    *text = change(text);
                }
                Value::Cases(cases)
            }
            other => other,
        }
    }
}
