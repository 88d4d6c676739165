//! `doctor`.

use crate::{
    ops::{self, Context},
    support::{Error, Result, ui},
};

/// A lack is advice. Only a cache that cannot be used stops every build, and is a failure.
pub fn run(context: &Context) -> Result<()> {
    for (topic, finding) in ops::doctor::findings(context) {
        let text = finding.unwrap_or_else(|lack| lack.to_string().trim_start_matches("error: ").replace("\n  ", "\n"));
        ui::data(format_args!("{topic:8} {}", text.replace('\n', "\n         ")));
    }
    context.cache().map(drop).map_err(|_| Error::new("nothing can be built without a cache"))
}
