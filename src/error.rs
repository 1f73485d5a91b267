//! The errors that can end a job in the Rust core: unusable input, or a request to stop.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// The input cannot be analysed. The text names the cause and the remedy, in the user's terms.
    /// An option stands between backticks, as `name`, `name=True` or `name=5`, so that the bindings
    /// can spell it as the user would type it.
    Input(String),
    /// The caller asked the job to stop.
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn input(message: impl Into<String>) -> Self {
        Self::Input(message.into())
    }
}
