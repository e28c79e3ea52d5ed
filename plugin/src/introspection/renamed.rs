//! Earlier names of hidden calls.

use crate::engine::Engine;
use crate::matcher::QueryId;
use crate::situation::Remembered;

impl Engine {
    #[doc(hidden)]
    pub fn twin(&self) -> impl FnOnce() -> Engine + Send + use<> {
        self.snapshot()
    }

    #[doc(hidden)]
    pub fn forget_ghosts(
        &mut self,
        query: QueryId,
        is_own_output: impl Fn(&Remembered) -> bool,
        original_topic: impl Fn(&Remembered) -> Option<&str>,
    ) {
        self.forget_own_output(query, is_own_output, original_topic);
    }
}
