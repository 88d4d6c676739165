//! Embeds `lib/` in the binary, and records the default conda channel and a fingerprint of how units compile.

use std::{env, error::Error, fmt::Write, fs, io, path::Path, path::PathBuf};

use rattler_conda_types::{Channel, ChannelConfig};

/// The code that decides an object's bytes beyond what its plan says.
const COMPILING_CODE: [&str; 2] = ["builder/trim", "builder/engine/unit"];

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut names = Vec::new();
    list(&root.join("lib"), "", &mut names)?;
    names.sort();
    let mut table = String::from("&[\n");
    for name in names {
        let path = format!("/lib/{name}");
        writeln!(table, "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),")?;
    }
    fs::write(out.join("assets.rs"), table + "]")?;

    // Two builds of one release may differ here, and must then not share compiled objects.
    let mut fingerprint: u64 = 0xcbf2_9ce4_8422_2325;
    for folder in COMPILING_CODE {
        let mut names = Vec::new();
        list(&root.join(folder), "", &mut names)?;
        names.sort();
        for name in names {
            for byte in fs::read(root.join(folder).join(name))?.into_iter().filter(|&byte| byte != b'\r') {
                fingerprint = (fingerprint ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
            }
        }
        println!("cargo::rerun-if-changed={folder}");
    }
    println!("cargo::rustc-env=COMPILE_FINGERPRINT={fingerprint:016x}");

    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(root));
    println!("cargo::rustc-env=DEFAULT_CONDA_CHANNEL={}", channel.base_url);
    println!("cargo::rerun-if-changed=lib");
    Ok(())
}

fn list(folder: &Path, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if !entry.file_type()?.is_dir() {
            names.push(name);
        } else if !name.ends_with("__pycache__") {
            list(&entry.path(), &format!("{name}/"), names)?;
        }
    }
    Ok(())
}
