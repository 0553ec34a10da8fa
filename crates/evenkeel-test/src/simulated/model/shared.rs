//! One version of an object, which the store, responses and watches share.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::Value;

use super::json;

/// A clone is cheap, and the object is encoded at most once, however many clients are sent it.
#[derive(Clone)]
pub struct Shared(Arc<Forms>);

#[derive(Clone)]
struct Forms {
    value: Value,
    encoded: OnceLock<Bytes>,
}

impl Shared {
    pub fn encoded(&self) -> &Bytes {
        self.0.encoded.get_or_init(|| json::encode(&self.0.value).into())
    }

    /// Copies the object first, if anybody else has it.
    pub fn make_mut(&mut self) -> &mut Value {
        let forms = Arc::make_mut(&mut self.0);
        forms.encoded.take();
        &mut forms.value
    }
}

impl From<Value> for Shared {
    fn from(value: Value) -> Self {
        Self(Arc::new(Forms { value, encoded: OnceLock::new() }))
    }
}

impl Deref for Shared {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0.value
    }
}
