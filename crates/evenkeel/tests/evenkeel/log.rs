use tracing::{
    Dispatch,
    subscriber::{DefaultGuard, NoSubscriber},
};

/// What is logged on this test's thread.
pub struct Log {
    file: tempfile::NamedTempFile,
    _recording: DefaultGuard,
    /// While there is only one subscriber, `tracing` lets another test's thread switch a log line off for good.
    _second: Dispatch,
}

impl Log {
    pub fn start() -> Self {
        let (file, _second) = (tempfile::NamedTempFile::new().unwrap(), Dispatch::new(NoSubscriber::new()));
        let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap()).finish();
        Self { file, _recording: tracing::subscriber::set_default(subscriber), _second }
    }

    pub fn text(&self) -> String {
        std::fs::read_to_string(self.file.path()).unwrap()
    }
}
