//! New private keys.

use crate::env;
use rcgen::KeyPair;

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8, by RFC 8410.
const ED25519_HEAD: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// A P-256 key from the system's randomness.
///
/// In a simulation the seed must decide every request, and so the keys and the signatures in a Secret or a `caBundle`.
/// Ed25519 signs without randomness. Such a key is no secret, and nothing outside the simulation ever sees it.
pub(super) fn generate() -> Result<KeyPair, rcgen::Error> {
    if !env::is_simulated() {
        return KeyPair::generate();
    }
    let mut key = [0; 32];
    env::random().fill(&mut key);
    KeyPair::try_from([&ED25519_HEAD[..], &key].concat())
}
