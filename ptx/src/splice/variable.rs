//! Reads the declaration of a variable or a parameter, with its initial value.

use crate::tokens;

/// No GPU has the memory for a larger variable, and sums of such sizes cannot overflow.
const LARGEST: usize = 1 << 40;

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// `__device__`.
    Global,
    /// `__constant__`.
    Constant,
    /// `__shared__`, with a size.
    Shared,
    /// `extern __shared__`.
    Dynamic,
    /// A kernel's parameter.
    Parameter,
}

/// An address among a variable's initial bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// Where its eight bytes are.
    pub at: usize,
    /// The variable that it points into.
    pub to: String,
    /// How far into that.
    pub offset: u64,
}

/// A variable or a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Its symbol.
    pub name: String,
    /// Where it lives.
    pub space: Space,
    /// The type of its elements, such as `.f32`.
    pub element: String,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment.
    pub align: usize,
    /// Its first bytes. The rest start as zeros.
    pub initial: Vec<u8>,
    /// The addresses that belong among those.
    pub pointers: Vec<Pointer>,
}

/// An integer literal, with its sign, in two's complement.
pub(super) fn integer(text: &str) -> Option<u64> {
    if let Some(rest) = text
        .trim()
        .strip_prefix('-')
        .filter(|rest| !rest.contains('-'))
    {
        return integer(rest).map(u64::wrapping_neg);
    }
    let text = text.trim().trim_end_matches('U');
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', _, ..] => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

/// The bits of a literal, as a value of the type `element`.
fn bits(text: &str, element: &str) -> Option<u64> {
    let hexadecimal = || u64::from_str_radix(&text[2..], 16).ok();
    let float = match text.as_bytes() {
        [b'0', b'f' | b'F', ..] if element != ".f64" => return hexadecimal(),
        [b'0', b'd' | b'D', ..] if element != ".f32" => return hexadecimal(),
        [b'0', b'f' | b'F', ..] => f32::from_bits(hexadecimal()? as u32).into(),
        [b'0', b'd' | b'D', ..] => f64::from_bits(hexadecimal()?),
        _ if element.starts_with(".f") => text.parse().ok()?,
        _ => return integer(text),
    };
    match element {
        ".f32" => Some((float as f32).to_bits().into()),
        ".f64" => Some(float.to_bits()),
        _ => None,
    }
}

pub(super) fn element_size(word: &str) -> Option<usize> {
    let bits = word.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?;
    matches!(bits, "8" | "16" | "32" | "64" | "128")
        .then(|| bits.parse::<usize>().ok())?
        .map(|bits| bits / 8)
}

impl Variable {
    /// Reads `declaration`, or says what is wrong with it.
    pub(super) fn read(declaration: &str) -> Result<Self, String> {
        let declaration = declaration.trim().trim_end_matches(';');
        let (head, values) = declaration.split_once('=').unwrap_or((declaration, ""));
        // The dots of `.param.u64` need no spaces before them.
        let head = head.replace('.', " .");
        let has = |word: &str| tokens(&head).any(|other| other == word);
        if has(".managed") {
            return Err("is `__managed__`: use a buffer, or a `__device__` variable".into());
        } else if has(".texref") || has(".surfref") || has(".samplerref") {
            return Err("is a texture or a surface".into());
        } else if has(".extern") && !has(".shared") {
            return Err("is defined in another file, and nothing is linked".into());
        }
        let unknown = || "is declared in a form that is not known".to_owned();
        let mut variable = Self::declared(&head).ok_or_else(unknown)?;
        variable.initialise(values).ok_or_else(unknown)?;
        Ok(variable)
    }

    fn declared(head: &str) -> Option<Self> {
        let mut words = tokens(head).filter(|token| !token.trim().is_empty());
        let (mut space, mut element, mut align, mut size) = (None, None, None, 1_usize);
        let (mut is_extern, mut is_pointer) = (false, false);
        let name = loop {
            match words.next()? {
                ".visible" | ".weak" | ".common" => {}
                ".extern" => is_extern = true,
                // What follows describes the memory that it points to.
                ".ptr" => is_pointer = true,
                ".align" => {
                    let bytes = integer(words.next()?).filter(|n| n.is_power_of_two())?;
                    align = align.or((!is_pointer).then_some(bytes.min(1 << 16) as usize));
                }
                ".global" | ".const" | ".shared" | ".local" if is_pointer => {}
                ".global" => space = Some(Space::Global),
                ".const" => space = Some(Space::Constant),
                ".shared" if is_extern => space = Some(Space::Dynamic),
                ".shared" => space = Some(Space::Shared),
                ".param" => space = Some(Space::Parameter),
                ".v2" => size = 2,
                ".v4" => size = 4,
                word if word.starts_with('.') => element = Some((word, element_size(word)?)),
                name => break name,
            }
        };
        let (element, bytes) = element?;
        size *= bytes;
        let align = align.unwrap_or(size);
        while let Some(bracket) = words.next() {
            let count = match (bracket, words.next()?) {
                ("[", "]") => 0,
                ("[", count) if words.next()? == "]" => integer(count)?,
                _ => return None,
            };
            size = size
                .checked_mul(count as usize)
                .filter(|&size| size <= LARGEST)?;
        }
        Some(Self {
            name: name.into(),
            space: space?,
            element: element.into(),
            size,
            align,
            initial: Vec::new(),
            pointers: Vec::new(),
        })
    }

    fn initialise(&mut self, values: &str) -> Option<()> {
        let width = element_size(&self.element)?;
        let values: String = values.split_whitespace().collect();
        let list = values
            .strip_prefix('{')
            .map_or(Some(&*values), |list| list.strip_suffix('}'))?;
        for value in list.split_terminator(',') {
            let bits = match bits(value, &self.element) {
                Some(bits) => bits,
                None if width == 8 => self.point(value).map(|()| 0)?,
                None => return None,
            };
            self.initial.extend(bits.to_le_bytes().get(..width)?);
        }
        if self.size == 0 {
            self.size = self.initial.len();
        }
        (self.initial.len() <= self.size).then_some(())
    }

    /// Notes that the next value is an address, such as `generic(table)+8`.
    fn point(&mut self, value: &str) -> Option<()> {
        let (to, offset) = value.split_once('+').unwrap_or((value, "0"));
        let inside = to
            .strip_prefix("generic(")
            .and_then(|to| to.strip_suffix(')'));
        self.pointers.push(Pointer {
            at: self.initial.len(),
            to: inside.unwrap_or(to).into(),
            offset: integer(offset)?,
        });
        Some(())
    }

    /// Whether it is a string or a table that a compiler made, which no program can change.
    pub(super) fn is_literal(&self) -> bool {
        const NVCC: [&str; 5] = ["$str", "_$_str", "__unnamed_", "__cudart_", "__const_$"];
        const TRITON: [&str; 4] = [
            "assertMessage_",
            "assertFile_",
            "assertFunc_",
            "printfFormat_",
        ];
        let is_made = NVCC
            .iter()
            .chain(&TRITON)
            .any(|prefix| self.name.starts_with(prefix));
        is_made && self.pointers.is_empty() && !self.initial.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_their_bytes() {
        for (text, size, initial) in [
            (".global .align 4 .u32 n;", 4, &[][..]),
            (
                ".visible .const .align 2 .s16 a[3] = {-2, 0x101};",
                6,
                &[254, 255, 1, 1],
            ),
            (".global .f32 x = 0f3F800000;", 4, &[0, 0, 128, 63]),
            (".global .f32 x = 1.0;", 4, &[0, 0, 128, 63]),
            (
                ".global .f64 x = 0f3F800000;",
                8,
                &[0, 0, 0, 0, 0, 0, 240, 63],
            ),
            (".global .b8 text[] = {104, 010};", 2, &[104, 8]),
            (".shared .v4 .f32 tile[2][3];", 96, &[]),
        ] {
            let variable = Variable::read(text).expect(text);
            assert_eq!(
                (variable.size, &*variable.initial),
                (size, initial),
                "{text}"
            );
        }
    }

    #[test]
    fn addresses_are_noted() {
        let variable = Variable::read(".global .u64 p[3] = {7, generic(a)+8, b};").unwrap();
        let found = variable
            .pointers
            .iter()
            .map(|one| (one.at, &*one.to, one.offset));
        assert_eq!(Vec::from_iter(found), [(8, "a", 8), (16, "b", 0)]);
    }

    #[test]
    fn a_pointer_has_its_own_alignment() {
        let parameter = Variable::read(".param .u64 .ptr.global.align 1 x").unwrap();
        assert_eq!((parameter.space, parameter.align), (Space::Parameter, 8));
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        for text in [
            ".global .u8 a[1] = {1, 2};",
            ".global .u8 a[8] = {0xFF(generic(b))};",
            ".global .u32 a[2][2] = {{1}, {2}};",
            ".global .u32 a, b;",
            ".global .attribute(.managed) .u32 a;",
            ".extern .global .u32 a;",
        ] {
            assert!(Variable::read(text).is_err(), "{text}");
        }
    }
}
