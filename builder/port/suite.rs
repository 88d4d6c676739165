//! Takes the project's tests along. They stay as they are: a `conftest.py` of ours gives them the names that they import.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    draft::Draft,
    layout::{Layout, imported_tops},
};
use crate::{
    built::audit::sources,
    kernel::TEST_FOLDERS,
    support::{Result, assets, files},
};

/// Returns the first parts of the names that the tests import from elsewhere.
pub fn gather(layout: &Layout, draft: &mut Draft) -> Result<BTreeSet<String>> {
    let original = draft.original;
    let source = &original.folder;
    let folders: Vec<&str> = TEST_FOLDERS.into_iter().filter(|folder| source.join(folder).is_dir()).collect();
    // Loose tests move into the folder, and so do the modules beside them that tests import.
    let home = folders.first().unwrap_or(&TEST_FOLDERS[0]);
    let moved = |name: String| (name.clone(), format!("{home}/{name}"));
    let is_test = |name: &String| {
        (name.starts_with("test") || name.ends_with("_test.py") || name == "conftest.py") && name.ends_with(".py")
    };
    // Each path in the project, and its path in the kernel.
    let mut pending: Vec<(String, String)> =
        files::entries(source)?.iter().map(|path| files::name(path)).filter(is_test).map(moved).collect();
    pending.extend(folders.iter().map(|&folder| (folder.to_owned(), folder.to_owned())));

    let count = draft.files.len();
    let mut imports = BTreeSet::new();
    while let Some((name, own)) = pending.pop() {
        let path = source.join(&name);
        let is_circle =
            || path.canonicalize().is_ok_and(|real| path.ancestors().skip(1).any(|it| files::is_same(it, &real)));
        if draft.files.contains_key(&own) || name.contains("/.") || name.ends_with("__pycache__") {
            continue;
        }
        if !original.may_take(&path) || (path.is_symlink() && is_circle()) {
            draft.notices.extend(path.is_symlink().then(|| format!("the link {name} is left out")));
            continue;
        }
        if path.is_dir() {
            let inner = files::entries(&path)?.into_iter().map(|path| format!("{name}/{}", files::name(&path)));
            pending.extend(inner.map(|name| (name.clone(), name)));
            continue;
        }
        let bytes = files::read(&path)?;
        for facts in sources::survey(source, &[&name], &mut Vec::new()).values() {
            let names = || imported_tops(facts).filter(|name| !layout.places.contains_key(*name));
            pending.splice(..0, names().map(|name| moved(format!("{name}.py"))));
            imports.extend(names().map(str::to_owned));
            // Torch's own helpers for tests need this, and torch does not install it.
            if memchr::memmem::find(&bytes, b"torch.testing._internal").is_some() {
                imports.insert("expecttest".to_owned());
            }
        }
        draft.files.insert(own, bytes);
    }
    if draft.files.len() > count {
        let values = minijinja::context! { name => &layout.name, places => json!(layout.places).to_string() };
        draft.add_file("conftest.py", assets::render("templates/port/conftest.py.in", &values).into());
        draft.add_file("pytest.ini", "# Has pytest find conftest.py from any folder.\n[pytest]\n".into());
    }
    Ok(imports)
}
