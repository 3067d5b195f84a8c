//! The compiler, and `core` built for the GPU.
//!
//! `core` is compiled by a plain call to rustc. Cargo's `-Zbuild-std` would resolve the whole
//! standard library's dependencies, which fails with vendored sources.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use crate::error::{Error, Result};
use crate::files;
use crate::settings::Settings;

pub(crate) const TRIPLE: &str = "nvptx64-nvidia-cuda";

/// The releases of rustc whose PTX has run on a GPU.
const TESTED: [&str; 1] = ["1.95.0"];

/// rustc insists on this crate. Its routines take no part in link-time optimisation, so the real
/// one would add nothing to the PTX.
const BUILTINS: &str = "#![feature(compiler_builtins)]\n#![compiler_builtins]\n#![no_std]\n";

#[derive(Debug)]
pub(crate) struct Toolchain {
    /// All that `rustc -vV` prints.
    version: String,
    /// The `library` folder of the standard library's source.
    library: PathBuf,
}

impl Toolchain {
    /// The compiler of the build that runs this script.
    pub(crate) fn current() -> Result<&'static Self> {
        static CURRENT: OnceLock<Result<Toolchain>> = OnceLock::new();
        CURRENT
            .get_or_init(Self::find)
            .as_ref()
            .map_err(Error::clone)
    }

    fn find() -> Result<Self> {
        let version = run(rustc().arg("-vV"), "rustc failed")?;
        let release = version.split_whitespace().nth(1).unwrap_or("unknown");
        if let Some(warning) = untested(release) {
            println!("cargo::warning={warning}");
        }
        let places = match crate::option("PERENNIAL_RUST_SRC") {
            Some(library) => vec![library],
            None => {
                let sysroot = run(rustc().args(["--print", "sysroot"]), "rustc failed")?;
                let cache = env::var_os("XDG_CACHE_HOME")
                    .filter(|dir| !dir.is_empty())
                    .map(PathBuf::from)
                    .or_else(|| Some(env::home_dir()?.join(".cache")))
                    .map(|dir| dir.join(format!("perennial/rust-src-{release}")));
                [Some(PathBuf::from(sysroot.trim_end())), cache]
                    .into_iter()
                    .flatten()
                    .map(|prefix| prefix.join("lib/rustlib/src/rust/library"))
                    .collect()
            }
        };
        let library = find_library(&places, release)?;
        Ok(Self { version, library })
    }

    /// The flags for every crate of a device build. Builds `core` under `work_dir` if need be.
    pub(crate) fn flags(&self, settings: &Settings, work_dir: &Path) -> Result<Vec<String>> {
        let mut flags = vec![
            format!("-Ctarget-cpu={}", settings.target),
            format!("-Ctarget-feature=+ptx{}", settings.isa),
            // This pass copies a barrier onto both sides of a divergent branch.
            "-Zmir-enable-passes=-JumpThreading".to_owned(),
        ];
        let key = files::key((&self.version, &flags, env!("CARGO_PKG_VERSION")));
        let sysroot = work_dir.join(format!("sysroot-{key}"));
        flags.push(format!("--sysroot={}", sysroot.display()));
        let done = sysroot.join("done");
        if !done.exists() {
            let builtins = sysroot.join("compiler_builtins.rs");
            files::write_if_changed(&builtins, BUILTINS)?;
            let core = self.library.join("core/src/lib.rs");
            self.install("core", &core, &flags, &sysroot)?;
            self.install("compiler_builtins", &builtins, &flags, &sysroot)?;
            files::write_if_changed(&done, &self.version)?;
        }
        if self.version.contains("LLVM version: 22.") {
            // This pass drops the hints that turn generic accesses into `ld.shared` and `st.shared`.
            flags.push("-Cllvm-args=-opt-disable=drop-unnecessary-assumes".to_owned());
            // This one copies a sum onto both sides of a thread's own branch, after which the
            // assembler doubts that all threads have the same.
            flags.push("-Cllvm-args=-enable-pre=false".to_owned());
        }
        // A jump through a table takes as long as about five branches.
        flags.push("-Cllvm-args=-min-jump-table-entries=16".to_owned());
        // This keeps apart the builds that `PERENNIAL_THREADS` makes different.
        flags.push(format!("--cfg=perennial_threads_{}", settings.threads));
        if settings.checked {
            flags.push("--cfg=perennial_checked".to_owned());
        }
        Ok(flags)
    }

    fn install(&self, name: &str, source: &Path, flags: &[String], sysroot: &Path) -> Result<()> {
        let dir = sysroot.join(format!("lib/rustlib/{TRIPLE}/lib"));
        fs::create_dir_all(&dir).map_err(|e| files::failure("create", &dir, e))?;
        let mut command = rustc();
        command
            .env("RUSTC_BOOTSTRAP", "1")
            .arg(source)
            .args(["--crate-name", name, "--crate-type=rlib", "--edition=2024"])
            .args(["--target", TRIPLE, "--cap-lints=allow", "-Copt-level=3"])
            .args(["-Cpanic=abort", "-Ccodegen-units=1", "-Clinker-plugin-lto"])
            .arg("-Zforce-unstable-if-unmarked")
            .arg(format!(
                "--remap-path-prefix={}=library",
                self.library.display()
            ))
            .args(flags)
            .arg("--out-dir")
            .arg(dir);
        let failure = format!(
            "`{name}` does not compile for the GPU; is {} of this rustc's exact version?",
            self.library.display()
        );
        run(&mut command, &failure).map(drop)
    }
}

fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}

/// Returns what `command` printed, or `failure` followed by the command's own messages.
pub(crate) fn run(command: &mut Command, failure: &str) -> Result<String> {
    let output = command
        .output()
        .map_err(|e| files::failure("run", command.get_program().as_ref(), e))?;
    if !output.status.success() {
        let messages = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new(format!("{failure}\n\n{}", messages.trim_end())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn untested(release: &str) -> Option<String> {
    (!TESTED.contains(&release)).then(|| {
        format!(
            "Perennial's GPU build rests on unstable compiler flags, and was tested with rustc {}, \
             not {release}",
            TESTED.join(", ")
        )
    })
}

fn find_library(places: &[PathBuf], release: &str) -> Result<PathBuf> {
    let has_core = |place: &&PathBuf| place.join("core/src/lib.rs").is_file();
    places.iter().find(has_core).cloned().ok_or_else(|| {
        let places: Vec<_> = places.iter().map(|p| p.display().to_string()).collect();
        Error::new(format!(
            "the source of Rust {release}'s standard library is not in {}\n\
             Run `rustup component add rust-src`, or set PERENNIAL_RUST_SRC to its `library` folder.",
            places.join(" or ")
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untested_compiler_gets_a_warning() {
        assert_eq!(untested("1.95.0"), None);
        assert!(untested("1.99.0").unwrap().contains("1.95.0, not 1.99.0"));
    }

    #[test]
    fn missing_source_comes_with_the_remedy() {
        let dir = tempfile::tempdir().unwrap();
        let places = [dir.path().join("first"), dir.path().join("second")];
        let message = find_library(&places, "1.95.0").unwrap_err().to_string();
        assert!(
            message.contains("rustup component add rust-src"),
            "{message}"
        );

        files::write_if_changed(&places[1].join("core/src/lib.rs"), "").unwrap();
        assert_eq!(find_library(&places, "1.95.0").unwrap(), places[1]);
    }
}
