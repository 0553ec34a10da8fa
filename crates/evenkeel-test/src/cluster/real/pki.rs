//! A cluster's certificates and keys. All are ECDSA, which takes no time to generate.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use crate::error::{Context, Result};
use crate::scratch::Scratch;

pub(super) const AUTHORITY: &str = "ca.crt";
pub(super) const SERVING_CERTIFICATE: &str = "tls.crt";
pub(super) const SERVING_KEY: &str = "tls.key";
pub(super) const SIGNING_KEY: &str = "service-account.key";
pub(super) const VERIFYING_KEY: &str = "service-account.pub";

/// Writes the files named above, and returns the authority's certificate as DER.
pub(super) fn write(dir: &Scratch) -> Result<Vec<u8>> {
    let generate = || {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "evenkeel-test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut serving = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        serving.distinguished_name.push(DnType::CommonName, "kube-apiserver");
        serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        serving.use_authority_key_identifier_extension = true;
        let (serving_key, signing_key) = (KeyPair::generate()?, KeyPair::generate()?);
        let files = [
            (AUTHORITY, authority.pem()),
            (SERVING_CERTIFICATE, serving.signed_by(&serving_key, &authority)?.pem()),
            (SERVING_KEY, serving_key.serialize_pem()),
            (SIGNING_KEY, signing_key.serialize_pem()),
            (VERIFYING_KEY, signing_key.public_key_pem()),
        ];
        Ok::<_, rcgen::Error>((authority.der().to_vec(), files))
    };
    let (authority, files) = generate().or_cannot("generate the cluster's certificates")?;
    for (name, pem) in files {
        dir.write(name, &pem)?;
    }
    Ok(authority)
}
