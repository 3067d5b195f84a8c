//! A module's settings, validated and with their defaults filled in.

use std::sync::{Mutex, PoisonError};

use perennial_ptx::{RESIDENT, TASK_PREFIX, items};

use crate::Module;
use crate::error::{Error, Result};

/// Each GPU target with its PTX ISA version, times ten. A newer ISA needs a newer driver.
const TARGETS: [(&str, u32); 15] = [
    ("sm_70", 70),
    ("sm_72", 70),
    ("sm_75", 70),
    ("sm_80", 74),
    ("sm_86", 74),
    ("sm_87", 74),
    ("sm_89", 78),
    ("sm_90", 80),
    ("sm_90a", 80),
    ("sm_100", 86),
    ("sm_100a", 86),
    ("sm_103", 88),
    ("sm_120", 87),
    ("sm_120a", 87),
    ("sm_121", 88),
];

/// `ptxas` ignores a lower cap.
const MIN_REGISTERS: u32 = 24;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) threads: u32,
    pub(crate) registers: u32,
    pub(crate) target: &'static str,
    pub(crate) isa: u32,
    pub(crate) checked: bool,
}

impl Settings {
    pub(crate) fn of(module: &Module) -> Result<Self> {
        let Module { name, threads, .. } = module;
        if !is_identifier(name) {
            return Err(Error::new(format!(
                "name({name:?}) is not an identifier: use letters, digits and `_`, as in \"MODULE\""
            )));
        }
        if !(32..=1024).contains(threads) || !threads.is_multiple_of(32) {
            return Err(Error::new(format!(
                "threads({threads}) is not a multiple of 32 from 32 to 1024"
            )));
        }
        let most = registers_that_fit(*threads).min(255);
        let registers = module
            .max_registers
            .unwrap_or(registers_that_fit(2 * threads).min(128));
        if !(MIN_REGISTERS..=most).contains(&registers) {
            return Err(Error::new(format!(
                "max_registers({registers}) is out of range: a block of {threads} threads can \
                 have from {MIN_REGISTERS} to {most} registers a thread"
            )));
        }
        let Some(&(target, isa)) = TARGETS.iter().find(|(known, _)| *known == module.target) else {
            return Err(Error::new(format!(
                "target({:?}) is not one of {}",
                module.target,
                TARGETS.map(|(known, _)| known).join(", ")
            )));
        };
        Ok(Self {
            threads: *threads,
            registers,
            target,
            isa,
            checked: module.checked,
        })
    }

    /// Writes the register cap and the block size into the kernels of `ptx`.
    pub(crate) fn apply(&self, ptx: &str) -> Result<String> {
        let (mut text, mut has_resident) = (String::new(), false);
        for item in items(ptx) {
            let name = item.kernel().map_or("", |(name, _)| name);
            text += item.head.0;
            if name == RESIDENT {
                has_resident = true;
                text += &format!(".maxnreg {}\n", self.registers);
            } else if name.starts_with(TASK_PREFIX) {
                // Unless it is told that one block an SM will do, the assembler saves registers by
                // splitting up a task's loads, and a `Baseline` is then slower than it need be.
                text += &format!(".maxntid {},1,1\n.minnctapersm 1\n", self.threads);
            }
            text += &item.text[item.head.0.len()..];
        }
        has_resident.then_some(text).ok_or_else(|| {
            Error::new(format!(
                "the file defines no kernel `{RESIDENT}`: list its tasks with `perennial::module!`"
            ))
        })
    }
}

/// The most registers that each of `threads` can have on one SM.
///
/// An SM deals its warps out to four banks of 512 registers a lane, and grants them in eights.
fn registers_that_fit(threads: u32) -> u32 {
    512 / (threads / 32).div_ceil(4) / 8 * 8
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Refuses a second module whose PTX would replace the first one's.
pub(crate) fn claim_name(name: &str) -> Result<()> {
    static TAKEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(first) = taken.iter().find(|first| first.eq_ignore_ascii_case(name)) {
        return Err(Error::new(format!(
            "this build script already has a module {first}: give each its own `.name(..)`"
        )));
    }
    taken.push(name.to_owned());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module() -> Module {
        Module::new("tasks.rs")
    }

    #[test]
    fn the_default_cap_lets_two_blocks_fit() {
        for (threads, registers) in [(32, 128), (256, 128), (288, 96), (512, 64), (1024, 32)] {
            let settings = Settings::of(&module().threads(threads)).unwrap();
            assert_eq!(settings.registers, registers, "{threads} threads");
        }
    }

    #[test]
    fn the_isa_follows_the_target() {
        assert_eq!(Settings::of(&module()).unwrap().isa, 70);
        assert_eq!(Settings::of(&module().target("sm_87")).unwrap().isa, 74);
    }

    #[test]
    fn a_bad_setting_is_named_with_its_limit() {
        for (module, expected) in [
            (module().threads(0), "threads(0) is not a multiple of 32"),
            (module().threads(100), "threads(100)"),
            (module().threads(1056), "threads(1056)"),
            (module().max_registers(8), "from 24 to 255"),
            (module().max_registers(256), "from 24 to 255"),
            (module().threads(1024).max_registers(65), "from 24 to 64"),
            (module().target("sm_61"), "\"sm_61\") is not one of sm_70"),
            (module().name("my-tasks"), "not an identifier"),
            (module().name(""), "not an identifier"),
        ] {
            let message = Settings::of(&module).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn limits_go_on_the_kernels() {
        let settings = Settings::of(&module().threads(512)).unwrap();
        let task = ".entry perennial_task_0()\n{ret;}";
        let text = settings.apply(&format!(".entry {RESIDENT}(a)\n{{}}{task}"));
        let expected = "(a)\n.maxnreg 64\n{}.entry perennial_task_0()\n.maxntid 512,1,1\n.minnctapersm 1\n{ret;}";
        assert!(text.unwrap().ends_with(expected));
        let error = settings.apply(task).unwrap_err().to_string();
        assert!(error.contains("no kernel `perennial_resident`"));
    }

    #[test]
    fn a_name_is_taken_once() {
        claim_name("TWICE").unwrap();
        let message = claim_name("twice").unwrap_err().to_string();
        assert!(message.contains("already has a module TWICE"), "{message}");
    }
}
