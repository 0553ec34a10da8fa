//! From a kubeconfig's user to the credentials that are presented now, and how long they last.

use super::plugin;
use crate::model::{
    error::chain,
    upstream::kube::{self, client::AuthError, config::AuthInfo},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use std::fs;

/// In seconds. client-go too reads a token file every minute.
const TOKEN_FILE_LIFE: i64 = 60;
/// In seconds. How long before their end credentials are fetched again, so that no request has to wait.
const LEAD: i64 = 60;

#[derive(Clone)]
pub(super) struct Credentials {
    /// With a token or a certificate in place of a plugin or a token file.
    pub user: AuthInfo,
    pub life: Option<Life>,
}

/// In seconds since 1970, since a plugin's dates are by the wall clock.
#[derive(Clone, Copy)]
pub(super) struct Life {
    pub renew_at: i64,
    pub ends_at: i64,
}

impl Life {
    fn until(ends_at: i64, now: i64) -> Self {
        // Short-lived ones, and those that a plugin's own cache hands out again, are not fetched in a loop.
        let lead = if ends_at - now > 2 * LEAD { LEAD } else { 0 };
        Self { renew_at: ends_at - lead, ends_at }
    }
}

pub(super) fn now() -> i64 {
    crate::env::wall_clock().as_second()
}

impl Credentials {
    /// Blocks. The order of precedence is `kube`'s.
    pub fn fetch(written: &AuthInfo, last: Option<&Self>) -> Result<Self, String> {
        let mut user = written.clone();
        let (token_file, plugin) = (user.token_file.take(), user.exec.take());
        let has_password = user.username.is_some() && user.password.is_some();
        let mut ends_at = None;
        if user.auth_provider.is_some() || has_password || user.token.is_some() {
            // There is nothing to fetch.
        } else if let Some(path) = token_file {
            user.token = match (fs::read_to_string(&path), last.and_then(|last| last.user.token.clone())) {
                // An editor or `echo` leaves a line end.
                (Ok(text), _) => Some(text.trim_start_matches('\u{feff}').trim().into()),
                // Some programs remove the file once they have started.
                (Err(_), Some(last)) => Some(last),
                (Err(error), None) => return Err(format!("the token file {path} cannot be read: {error}")),
            };
            ends_at = Some(now() + TOKEN_FILE_LIFE);
        } else if let Some(plugin) = plugin {
            let issued = plugin::run(&plugin)?;
            user.token = issued.token.map(Into::into);
            if let (Some(certificate), Some(key)) = (issued.client_certificate_data, issued.client_key_data) {
                user.client_certificate_data = Some(STANDARD.encode(certificate));
                user.client_key_data = Some(STANDARD.encode(key).into());
            }
            ends_at = issued.expires.map(|at| at.as_second());
        }
        // `kube` would panic.
        if serde_json::json!(user)["token"].as_str().is_some_and(|token| http::HeaderValue::try_from(token).is_err()) {
            return Err("its token holds a line end or another control character; remove that".into());
        }
        Ok(Self { user, life: ends_at.map(|at| Life::until(at, now())) })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        serde_json::to_value(&self.user).ok() == serde_json::to_value(&other.user).ok()
    }
}

/// Describes an error of `kube` without the output of an auth provider's command, which may hold a token.
pub(super) fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let auth = match error.downcast_ref() {
        Some(kube::Error::Auth(auth)) => Some(auth),
        _ => error.downcast_ref::<AuthError>(),
    };
    match auth {
        Some(AuthError::AuthExecRun { cmd, out }) => {
            format!("the credential plugin {cmd} ended with {}; run it by hand to see why", out.status)
        }
        _ => chain(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_file_is_read_again_and_its_last_token_outlasts_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let written = AuthInfo { token_file: file.path().to_str().map(Into::into), ..AuthInfo::default() };
        let first = Credentials::fetch(&written, None).unwrap();
        assert!(first.life.unwrap().ends_at <= now() + 60);
        fs::write(&file, "second\n").unwrap();
        let second = Credentials::fetch(&written, Some(&first)).unwrap();
        assert!(!second.is_same_as(&first));
        drop(file);
        assert!(Credentials::fetch(&written, Some(&second)).unwrap().is_same_as(&second));
        assert!(Credentials::fetch(&written, None).is_err());
    }
}
