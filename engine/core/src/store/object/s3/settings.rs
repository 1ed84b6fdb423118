//! Turns the `AWS_*` variables into a client.

use std::collections::BTreeMap;
use std::io;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{Certificate, ClientOptions, RetryConfig};

use super::errors::root_cause;
use crate::error::ErrorKind;
use crate::store::object::refusal;

type Variables = BTreeMap<String, String>;

const ATTEMPTS: u32 = 10;

pub(super) fn client(bucket: &str, variables: &Variables) -> io::Result<AmazonS3> {
    require_credentials(variables)?;
    let mut builder = AmazonS3Builder::new()
        .with_client_options(options(variables)?)
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
        // Keys are deleted one by one, and a plain DELETE is what every store has.
        .with_config(AmazonS3ConfigKey::DisableBulkDelete, "true");
    // The variables are applied in the order of their names, so AWS_REGION overrides
    // AWS_DEFAULT_REGION.
    for (name, value) in variables {
        if let (true, Ok(key)) = (name.starts_with("AWS_"), name.to_ascii_lowercase().parse())
            && !value.is_empty()
        {
            require_sendable(name, value)?;
            builder = builder.with_config(key, value);
        }
    }
    builder.with_bucket_name(bucket).build().map_err(|failure| match root_cause(&failure) {
        cause if cause.contains("CA certificates") => refusal(
            ErrorKind::Config,
            cause,
            "install the system's certificates (Debian: ca-certificates), or set AWS_CA_BUNDLE",
        ),
        cause => bad_setting(cause),
    })
}

fn get<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

/// Without credentials the client would ask EC2's metadata service, and outside EC2 wait in vain.
fn require_credentials(variables: &Variables) -> io::Result<()> {
    let sources: [&[&str]; 4] = [
        &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
        &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
        &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
        &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    ];
    let is_set = |names: &&[&str]| names.iter().all(|name| get(variables, name).is_some());
    let metadata = get(variables, "AWS_EC2_METADATA_DISABLED");
    if sources.iter().any(is_set) || metadata.is_some_and(|it| it.eq_ignore_ascii_case("false")) {
        return Ok(());
    }
    Err(refusal(
        ErrorKind::Config,
        "no credentials for S3 are set",
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
         or AWS_EC2_METADATA_DISABLED=false to use an EC2 instance's role",
    ))
}

/// Refuses a value that cannot go in a header or a URL, on which the client would panic. The error
/// leaves the value out, since it may be a secret.
fn require_sendable(name: &str, value: &str) -> io::Result<()> {
    let is_word =
        |text: &str| text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
    let is_url = |text: &str| {
        let host = text.strip_prefix("http://").or(text.strip_prefix("https://"));
        host.is_some_and(|host| !host.starts_with(['/', '\\']))
            && text.bytes().all(|c| c.is_ascii_graphic() && !b"<>`\"?#".contains(&c))
            && text.parse::<reqwest::Url>().is_ok()
    };
    let is_sent = !(name.ends_with("_FILE") || name == "AWS_SECRET_ACCESS_KEY");
    if value.contains(char::is_control) {
        Err(bad_setting(format!("{name} holds a line break or another control character")))
    } else if name.ends_with("REGION") && !is_word(value) {
        Err(bad_setting(format!("{name} is not the name of a region")))
    } else if is_sent && !value.is_ascii() {
        Err(bad_setting(format!("{name} holds a character that is not ASCII")))
    } else if (name.contains("ENDPOINT") || name.ends_with("FULL_URI")) && !is_url(value) {
        Err(bad_setting(format!("{name} is not an http:// or https:// address")))
    } else {
        Ok(())
    }
}

fn options(variables: &Variables) -> io::Result<ClientOptions> {
    let names = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let endpoint = names.into_iter().find_map(|name| get(variables, name));
    let mut options = ClientOptions::new()
        .with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://")))
        // Each request has a limit of its own, by its size.
        .with_timeout_disabled();
    if let Some(path) = get(variables, "AWS_CA_BUNDLE") {
        let unread =
            |cause: String| bad_setting(format!("cannot read AWS_CA_BUNDLE, {path}: {cause}"));
        let pem = std::fs::read(path).map_err(|cause| unread(cause.to_string()))?;
        let bundle = Certificate::from_pem_bundle(&pem).map_err(|it| unread(it.to_string()))?;
        if bundle.is_empty() {
            return Err(unread("it holds no certificate in PEM".into()));
        }
        options = bundle.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    Ok(options)
}

pub(super) fn attempts_max(variables: &Variables) -> io::Result<u32> {
    let attempts = get(variables, "AWS_MAX_ATTEMPTS").map_or(Ok(ATTEMPTS), str::parse);
    let attempts = attempts.ok().filter(|&attempts| attempts > 0);
    attempts.ok_or_else(|| bad_setting("AWS_MAX_ATTEMPTS is not 1 or more".into()))
}

fn bad_setting(message: String) -> io::Error {
    refusal(ErrorKind::Config, message, "correct the AWS_* variables")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> Variables {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (format!("AWS_{name}"), value.into())).collect()
    }

    #[test]
    fn the_metadata_service_is_never_a_silent_fall_back() {
        for lacking in [
            "",
            "ACCESS_KEY_ID=a SECRET_ACCESS_KEY=",
            "ROLE_ARN=a",
            "CONTAINER_CREDENTIALS_FULL_URI=a",
            "EC2_METADATA_DISABLED=true",
        ] {
            let error = client("bucket", &variables(lacking)).unwrap_err();
            assert!(error.to_string().contains("no credentials"), "{lacking}: {error}");
        }
        for enough in ["ACCESS_KEY_ID=a SECRET_ACCESS_KEY=b", "EC2_METADATA_DISABLED=false"] {
            require_credentials(&variables(enough)).unwrap();
        }
    }

    #[test]
    fn a_bad_setting_is_named_and_its_value_is_not() {
        for bad in [
            "ENDPOINT_URL=hush:9000",
            "ENDPOINT_URL=http:hush",
            "ENDPOINT_URL=http:///hush",
            "ENDPOINT_URL=http://hush/#",
            "REGION=hush/",
            "SESSION_TOKEN=hush\n",
            "ACCESS_KEY_ID=“hush”",
            "CA_BUNDLE=/dev/null",
            "MAX_ATTEMPTS=0",
        ] {
            let set = variables(&format!("ACCESS_KEY_ID=a SECRET_ACCESS_KEY=b {bad}"));
            let error =
                attempts_max(&set).and_then(|_| client("bucket", &set)).unwrap_err().to_string();
            let name = bad.split('=').next().unwrap();
            assert!(error.contains(name) && !error.contains("hush"), "{error}");
        }
    }
}
