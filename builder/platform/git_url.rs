//! The addresses that the loader takes as `upstream` and `source`. Any other makes it refuse the whole variant.

use url::Url;

const SCHEMES: [&str; 7] = ["https", "http", "git", "ssh", "git+ssh", "git+https", "git+http"];

/// Whether the loader reads `text` as a git URL. It uses the same parser, so the two agree on every oddity.
pub fn is_git_url(text: &str) -> bool {
    match (Url::parse(text), text.split_once(':')) {
        // `github.com:owner/name` ends here, as a URL whose scheme is `github.com`.
        (Ok(url), _) => SCHEMES.contains(&url.scheme()),
        (Err(_), Some((host, path))) if !host.is_empty() && path.starts_with(|first| first != '/') => {
            Url::parse(&format!("ssh://{host}/{path}")).is_ok()
        }
        (Err(_), _) => false,
    }
}
