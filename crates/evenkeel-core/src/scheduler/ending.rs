use crate::model::Error;
use std::time::Duration;

/// How a run ended. The queue, the metrics and the debug page all go by this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    Requeued(Duration),
    /// The world moved under the run. That is nobody's fault, and is not reported.
    Overtaken,
    Failed {
        retry_after: Option<Duration>,
    },
    Terminal,
    Panicked,
    TimedOut,
}

impl Ending {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Done | Self::Requeued(_))
    }

    pub fn is_failure(self) -> bool {
        !self.is_success() && self != Self::Overtaken
    }

    /// Whether the primary runs again without a change. If not, a later failure of the same run takes this one's place.
    pub fn is_retried(self) -> bool {
        !self.is_success() && self != Self::Terminal
    }

    /// What a failure comes to, in the light of what happened around it.
    pub fn given(self, circumstances: &Circumstances<'_>) -> Self {
        let Circumstances { error, message, last_conflict, primary_is_gone, fence_is_closed } = *circumstances;
        let by_type = error.is_some_and(Error::is_stale);
        // A wrapper such as `anyhow`, or a `format!`, erases the type and keeps only the text.
        let by_text = last_conflict.is_some_and(|conflict| message.contains(&conflict.to_string()));
        match self {
            Self::Failed { .. } | Self::Terminal if by_type || by_text || primary_is_gone || fence_is_closed => {
                Self::Overtaken
            }
            _ => self,
        }
    }
}

/// What is known when a run fails.
pub struct Circumstances<'a> {
    /// The failure, if it is one of evenkeel's.
    pub error: Option<&'a Error>,
    pub message: &'a str,
    /// The last that a write returned to the run.
    pub last_conflict: Option<&'a Error>,
    pub primary_is_gone: bool,
    pub fence_is_closed: bool,
}
