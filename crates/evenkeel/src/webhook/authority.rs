//! evenkeel's own certificate authority, and its stored form. No I/O and no clock.
//!
//! The Secret holds the authorities, and each replica signs a certificate of its own. A successor is added when the
//! newest authority has a third of its life left. It is trusted at once, but signs only from half way to its
//! predecessor's end, so every API server knows it long before any replica uses it.

use super::keys;
use crate::model::{Error, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

const FORMAT: u32 = 1;
const ENTRY: &str = "authorities.json";
/// A certificate is valid from this long before it was made, for API servers whose clocks are behind.
const SKEW: u64 = 3600;
/// The year 9000. Later times do not fit a certificate.
const END_OF_TIME: u64 = 221_845_392_000;

/// The stored form. Every later release must read it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Authorities {
    format: u32,
    /// Oldest first.
    authorities: Vec<Authority>,
}

/// Times are in seconds since 1970.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Authority {
    name: String,
    issued: u64,
    expires: u64,
    certificate: String,
    key: String,
}

impl Authorities {
    pub fn none() -> Self {
        Self { format: FORMAT, authorities: Vec::new() }
    }

    /// A Secret that is empty, as one that a chart has made ahead of time, holds none.
    pub fn from_secret(secret: &Value) -> Result<Self> {
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }
        let Some(entry) = secret["data"][ENTRY].as_str() else { return Ok(Self::none()) };
        let json = STANDARD.decode(entry).unwrap_or_default();
        if let Ok(Format { format: format @ (0 | 2..) }) = serde_json::from_slice(&json) {
            return Err(Error::config(format!("it has the format {format} of a later release; upgrade, or delete it")));
        }
        let sound = |stored: &Self| {
            stored.format == FORMAT
                && stored.authorities.iter().all(|one| one.issued < one.expires && one.expires <= END_OF_TIME)
        };
        serde_json::from_slice(&json).ok().filter(sound).ok_or_else(|| damaged(ENTRY))
    }

    pub fn to_secret(&self) -> Value {
        json!({"data": {ENTRY: STANDARD.encode(json!(self).to_string()), "ca.crt": STANDARD.encode(self.bundle())}})
    }

    /// Without the expired authorities, and with a successor if one is due.
    pub fn renewed(&self, now: u64, lifetime: Duration) -> Result<Self> {
        let mut authorities: Vec<_> = self.authorities.iter().filter(|one| now < one.expires).cloned().collect();
        if authorities.last().is_none_or(|newest| now >= newest.successor_due()) {
            authorities.push(Authority::new(now, lifetime).map_err(damaged)?);
        }
        Ok(Self { format: FORMAT, authorities })
    }

    pub fn bundle(&self) -> String {
        self.authorities.iter().map(|one| one.certificate.as_str()).collect()
    }

    pub fn signer(&self, now: u64) -> Option<&Authority> {
        self.authorities.get(self.hand_overs().take_while(|at| *at <= now).count())
    }

    /// When the authorities or the signer next change.
    pub fn next_change(&self, now: u64) -> Option<u64> {
        let ends = self.authorities.iter().map(|one| one.expires);
        ends.chain(self.hand_overs())
            .chain(self.authorities.last().map(Authority::successor_due))
            .filter(|at| *at > now)
            .min()
    }

    fn hand_overs(&self) -> impl Iterator<Item = u64> {
        self.authorities.windows(2).map(|pair| pair[1].issued.midpoint(pair[0].expires))
    }
}

impl Authority {
    fn new(now: u64, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let (key, name) = (keys::generate()?, format!("evenkeel webhook CA {now}"));
        let expires = now.saturating_add(lifetime.as_secs()).min(END_OF_TIME);
        let mut authority = Self { name, issued: now, expires, certificate: String::new(), key: key.serialize_pem() };
        authority.certificate = authority.own_params().self_signed(&key)?.pem();
        Ok(authority)
    }

    fn successor_due(&self) -> u64 {
        self.expires - (self.expires - self.issued) / 3
    }

    /// A server's certificate and key, in PEM form. They last as long as the authority.
    pub fn sign(&self, hosts: Vec<String>) -> Result<(String, String)> {
        let sign = || {
            let (issuer, key) = (Issuer::new(self.own_params(), KeyPair::from_pem(&self.key)?), keys::generate()?);
            let mut params = self.params("evenkeel webhook", CertificateParams::new(hosts)?);
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            Ok((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
        };
        sign().map_err(|error: rcgen::Error| damaged(error))
    }

    fn own_params(&self) -> CertificateParams {
        let mut params = self.params(&self.name, CertificateParams::default());
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
        params
    }

    fn params(&self, name: &str, mut params: CertificateParams) -> CertificateParams {
        let time = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
        (params.not_before, params.not_after) = (time(self.issued.saturating_sub(SKEW)), time(self.expires));
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    }
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::config(format!("it is damaged ({what}); delete it, and a new one is made"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(600);

    #[test]
    fn a_signer_is_trusted_well_before_it_signs_and_well_after_it_stops() {
        let mut history = vec![Authorities::none().renewed(0, LIFETIME).unwrap()];
        for now in 1..2000 {
            let (last, next) = (history.last().unwrap(), history.last().unwrap().renewed(now, LIFETIME).unwrap());
            let changed = next != *last || next.signer(now) != last.signer(now - 1);
            assert_eq!(changed, last.next_change(now - 1) == Some(now), "at {now}");
            history.push(next);
        }
        for (now, authorities) in history.iter().enumerate().take(1900) {
            let signer = authorities.signer(now as u64).unwrap();
            for then in [now.saturating_sub(99), now + 99] {
                assert!(history[then].bundle().contains(&signer.certificate), "the signer of {now} at {then}");
            }
            assert!(authorities.authorities.len() <= 2);
        }
    }

    #[test]
    fn after_a_long_absence_there_is_one_new_authority() {
        let old = Authorities::none().renewed(0, LIFETIME).unwrap();
        let new = old.renewed(5000, LIFETIME).unwrap();
        assert_eq!((new.authorities.len(), new.signer(5000).unwrap().issued), (1, 5000));
    }

    #[test]
    fn format_one_is_read_and_a_later_or_damaged_one_is_refused() {
        let secret = |json: Value| json!({"data": {"authorities.json": STANDARD.encode(json.to_string())}});
        let key = KeyPair::generate().unwrap().serialize_pem();
        let one = json!({"name": "n", "issued": 1, "expires": 9, "certificate": "c", "key": key});
        let stored = secret(json!({"authorities": [one], "format": 1}));
        let read = Authorities::from_secret(&stored).unwrap();
        assert!(read.signer(2).unwrap().sign(vec!["a.b.svc".into()]).is_ok());
        assert_eq!(read.to_secret()["data"][ENTRY], stored["data"][ENTRY]);

        let fault = |json| Authorities::from_secret(&secret(json)).err().unwrap().to_string();
        assert!(fault(json!({"format": 2})).contains("later release"));
        // serde also reads a struct from a list.
        assert!(fault(json!([2, []])).contains("damaged"));
        assert!(fault(json!({"format": 1, "authorities": "marked"})).contains("damaged (authorities.json)"));
    }

    #[test]
    fn fuzzing_what_is_read_is_written_the_same_and_changes_only_later() {
        let one = |issued: u64| json!({"name": "n", "issued": issued, "expires": issued + 90, "certificate": "c", "key": "k"});
        let sample = json!({"format": 1, "authorities": [one(1), one(61)]}).to_string();
        evenkeel_core::testing::seeds::fuzz(&[sample.as_bytes()], |bytes| {
            let Ok(read) = Authorities::from_secret(&json!({"data": {ENTRY: STANDARD.encode(bytes)}})) else { return };
            assert!(Authorities::from_secret(&read.to_secret()).is_ok_and(|again| again == read));
            assert!(read.next_change(70).is_none_or(|at| (71..=END_OF_TIME).contains(&at)));
            assert_eq!(read.signer(70).is_some(), !read.authorities.is_empty());
        });
    }
}
