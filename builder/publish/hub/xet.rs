//! Large files by Xet, which sends only the chunks that the Hub's store lacks.

use std::{thread, time::Duration};

use serde::Deserialize;
use url::Url;
use xet::xet_session::{HeaderMap, SessionError, Sha256Policy, XetConfig, XetSessionBuilder, header};

use super::{file::LocalFile, lfs, pull_request_query, repository::Repository};
use crate::support::{
    Error, Result,
    http::{self, percent_encode},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct XetGrant {
    cas_url: String,
    access_token: String,
    exp: u64,
}

pub fn send(repository: &Repository, branch: &str, create_pr: bool, files: &[&LocalFile]) -> Result<()> {
    let client = &repository.client;
    let url = format!("{}/xet-write-token/{}{}", repository.api, percent_encode(branch), pull_request_query(create_pr));
    let grant: XetGrant = client.get(&url)?.json()?;
    // The library also takes `local://`, by which a remote Hub could have us write anywhere on this disk.
    let is_loopback = Url::parse(&url).is_ok_and(|url| http::is_loopback(&url));
    if !is_loopback && !grant.cas_url.starts_with("https://") {
        let store = http::redact(&grant.cas_url);
        return Err(Error::new(format!("the Hub names the Xet store {store}, which is not https")).hint(WITHOUT_XET));
    }
    let failed = |cause: SessionError| {
        let cause = cause.to_string().replace(&grant.access_token, "<token>");
        let cause = client.token.as_ref().map(|token| token.hide_in(&cause)).unwrap_or(cause);
        Error::new("cannot send large files by Xet").note(cause).hint(WITHOUT_XET)
    };
    let renewal: HeaderMap = client.token.iter().map(|token| (header::AUTHORIZATION, token.header())).collect();
    let config = XetConfig::builder_from_env().telemetry_enabled(false).build();
    let session = XetSessionBuilder::new_with_config(config).build().map_err(failed)?;
    let builder = session.new_upload_commit().map_err(failed)?.with_endpoint(&grant.cas_url);
    let builder = builder.with_token_info(&grant.access_token, grant.exp).with_token_refresh_url(url, renewal);
    let transfer = builder.build_blocking().map_err(failed)?;

    let bar = lfs::announce(files.iter().copied());
    let send_all = || {
        for file in files {
            transfer
                .upload_from_path_blocking(file.source.clone(), Sha256Policy::from_hex(&file.sha256.to_string()))?;
        }
        transfer.commit_blocking()
    };
    let sent = thread::scope(|scope| {
        let sending = scope.spawn(send_all);
        while !sending.is_finished() {
            bar.set_position(transfer.progress().total_bytes_completed);
            thread::sleep(Duration::from_millis(100));
        }
        sending.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause))
    });
    files.iter().try_for_each(|file| file.check_unchanged())?;
    sent.map(drop).map_err(failed)
}

const WITHOUT_XET: &str = "try again, or set HF_HUB_DISABLE_XET=1 to use LFS";
