//! What a source has last said of each predicate, so that a condition with `or` can end one alternative at a time.

use serde::{Deserialize, Serialize};

use crate::query::{Condition, Outcome};

/// A bit for each predicate.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    known: u32,
    truths: u32,
}

impl Answers {
    pub fn of(positions: u32, outcome: impl Fn(usize) -> Outcome) -> Answers {
        let mut answers = Answers::default();
        for at in (0..u32::BITS).filter(|at| positions >> at & 1 == 1) {
            if let Some((truth, _)) = outcome(at as usize) {
                answers.known |= 1 << at;
                answers.truths |= u32::from(truth) << at;
            }
        }
        answers
    }

    pub fn is_empty(&self) -> bool {
        self.known == 0
    }

    pub fn updated_by(self, later: Answers) -> Answers {
        Answers { known: self.known | later.known, truths: self.truths & !later.known | later.truths }
    }

    pub fn satisfy(self, condition: &Condition) -> bool {
        let outcome = |at: usize| (self.known >> at & 1 == 1).then_some((self.truths >> at & 1 == 1, 1.0));
        condition.is(true, &outcome).is_some()
    }
}
