//! The builder under real cargo, with a stand-in for `perennial` that keeps each build short.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const STAND_IN: &str = r#"
    #![no_std]
    #[cfg(target_os = "cuda")]
    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
"#;

/// A package with one module, beside the crates that it depends on.
struct App {
    dir: tempfile::TempDir,
}

impl App {
    fn new() -> Self {
        let app = Self {
            dir: tempfile::Builder::new().prefix("my app").tempdir().unwrap(),
        };
        let package = |name: &str| {
            format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2024'\n")
        };
        app.write(
            "crates/host/Cargo.toml",
            &(package("perennial") + "links = 'perennial'"),
        );
        app.write("crates/host/src/lib.rs", STAND_IN);
        app.write(
            "crates/host/build.rs",
            r#"fn main() { println!("cargo::metadata=root={}", env!("CARGO_MANIFEST_DIR")); }"#,
        );
        app.write("crates/extra/Cargo.toml", &package("extra"));
        app.write(
            "crates/extra/src/lib.rs",
            "#![no_std] pub const N: u32 = 1000;",
        );
        let sources = format!(
            "[dependencies]\nperennial = '0.1'\nextra.path = '../crates/extra'\n\
             [patch.crates-io]\nperennial.path = '../crates/host'\n\
             [build-dependencies]\nperennial-build.path = {:?}\n[workspace]\n",
            env!("CARGO_MANIFEST_DIR")
        );
        app.write("app/Cargo.toml", &(package("app") + &sources));
        app.write(
            "app/build.rs",
            r#"fn main() { perennial_build::Module::new("src/tasks.rs").uses("extra").threads(512).build(); }"#,
        );
        app.write("app/src/lib.rs", "");
        app.write("app/src/tasks/inner.rs", "pub const N: u32 = 234;");
        app
    }

    fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn set_kernel(&self, body: &str) {
        let kernel = format!(
            "mod inner;\n#[unsafe(no_mangle)]\n\
             unsafe extern \"ptx-kernel\" fn perennial_resident(out: *mut u32) {{\n\
             unsafe {{ {body} }}\n}}"
        );
        self.write("app/src/tasks.rs", &kernel);
    }

    /// Builds with `variables` set, and returns cargo's messages either way.
    fn build(&self, variables: &[(&str, &str)]) -> Result<String, String> {
        let output = Command::new(env!("CARGO"))
            .args(["check", "--offline", "--color=never"])
            .current_dir(self.path("app"))
            .env(
                "CARGO_TARGET_DIR",
                Path::new(env!("CARGO_TARGET_TMPDIR")).join("builder"),
            )
            .env("PERENNIAL_PTX", "1")
            .env("PERENNIAL_CHECKED", "0")
            .env("PERENNIAL_PTX_DIR", self.path("ptx"))
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let messages = String::from_utf8(output.stderr).unwrap();
        if output.status.success() {
            Ok(messages)
        } else {
            Err(messages)
        }
    }

    #[track_caller]
    fn assert_stores(&self, variables: &[(&str, &str)], value: u32) {
        self.build(variables).unwrap();
        let ptx = fs::read_to_string(self.path("ptx/module.ptx")).unwrap();
        assert!(
            ptx.starts_with("// perennial threads=512 registers=64\n"),
            "{ptx}"
        );
        assert!(ptx.contains(&format!(", {value};")), "{ptx}");
    }

    #[track_caller]
    fn assert_refused(&self, variables: &[(&str, &str)], expected: &str) {
        let messages = self.build(variables).unwrap_err();
        assert!(messages.contains(expected), "{messages}");
    }
}

/// One test, since builds of packages with the same name cannot share a target folder at once.
#[test]
#[ignore = "needs rust-src"]
fn a_module_follows_its_sources_and_bad_ones_are_refused() {
    let app = App::new();
    app.set_kernel("*out = extra::N + inner::N + cfg!(perennial_checked) as u32");
    app.assert_stores(&[], 1234);
    let messages = app.build(&[]).unwrap();
    assert!(!messages.contains("Compiling"), "{messages}");

    app.write(
        "crates/extra/src/lib.rs",
        "#![no_std] pub const N: u32 = 2000;",
    );
    app.assert_stores(&[], 2234);
    app.write("app/src/tasks/inner.rs", "pub const N: u32 = 345;");
    app.assert_stores(&[], 2345);
    fs::remove_dir_all(app.path("ptx")).unwrap();
    app.assert_stores(&[], 2345);
    app.assert_stores(&[("PERENNIAL_CHECKED", "1")], 2346);

    let no_source = ("PERENNIAL_RUST_SRC", "nowhere");
    app.assert_refused(&[no_source], "rustup component add rust-src");
    app.build(&[no_source, ("PERENNIAL_PTX", "0")]).unwrap();
    app.assert_refused(&[("PERENNIAL_PTX", "yes")], "not 0 or 1");

    for (body, expected) in [
        ("*out = true", "--> src/tasks.rs:4:17"),
        (
            "use core::sync::atomic::*; AtomicU32::from_ptr(out).fetch_add(1, Ordering::AcqRel);",
            "An atomic has no order or no scope",
        ),
        (
            "core::arch::asm!(\"bar.sync 0;\")",
            "A block barrier is aligned",
        ),
        (
            "core::arch::asm!(\"ld.global.nc.u32 {}, [{}];\", out(reg32) *out, in(reg64) out)",
            "A load goes through the read-only cache",
        ),
        (
            "unsafe extern \"C\" { fn absent(); } absent()",
            "A symbol is undefined",
        ),
    ] {
        app.set_kernel(body);
        app.assert_refused(&[], expected);
    }

    let entries = fs::read_dir(app.path("app")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["Cargo.lock", "Cargo.toml", "build.rs", "src"]);
}
