//! The tables of a 64-bit, little-endian ELF file. Nothing here reads outside the file.
//!
//! The loader reads shared libraries with it, and `cuda-safe` reads cubins. It is not a stable API.

#![allow(missing_docs, reason = "the names are ELF's own")]

pub const MAGIC: &[u8] = b"\x7fELF";

pub const HEADER_BYTES: u64 = 64;
pub const SEGMENT_BYTES: u64 = 56;
const SECTION_BYTES: u64 = 64;
pub const SYMBOL_BYTES: u64 = 24;

pub const SHT_SYMTAB: u64 = 2;
pub const SHT_STRTAB: u64 = 3;
/// `SHT_NULL`, `SHT_NOBITS`, and CUDA's types for global, local, shared and reserved shared memory
/// in relocatable code: sections that have a size and no bytes in the file.
const EMPTY_SECTIONS: [u64; 6] = [0, 8, 0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];

pub const SHN_UNDEF: u64 = 0;
pub const SHN_ABS: u64 = 0xfff1;
pub const SHN_COMMON: u64 = 0xfff2;
/// The real index does not fit its field, and is kept elsewhere.
pub const SHN_XINDEX: u64 = 0xffff;

#[derive(Clone, Copy)]
pub struct Elf<'a> {
    file: &'a [u8],
    segments: &'a [u8],
    sections: &'a [u8],
    /// The index of the section with the sections' names.
    pub names: u64,
    pub is_relocatable: bool,
    /// The lowest of the header's flags, which is part of the architecture before ABI 8.
    pub has_first_flag: bool,
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub name: u64,
    pub kind: u64,
    pub flags: u64,
    pub size: u64,
    pub link: u64,
    pub info: u64,
    pub alignment: u64,
    pub entry_size: u64,
    /// What the file has of it, or `None` if that is not within the file.
    pub bytes: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub name: u64,
    pub binding: u64,
    pub kind: u64,
    other: u64,
    pub section: u64,
    pub value: u64,
    pub size: u64,
}

/// The start of a file, for a reader that does not have the rest in memory.
#[derive(Clone, Copy)]
pub struct Header<'a>(&'a [u8]);

impl<'a> Header<'a> {
    pub fn new(start: &'a [u8]) -> Option<Self> {
        let header = part(start, 0, HEADER_BYTES)?;
        header.starts_with(MAGIC).then_some(Self(header))
    }

    pub fn machine(self) -> u64 {
        field(self.0, 18, 2)
    }

    /// The number of the architecture, such as 90, if this is a cubin.
    pub fn architecture(self) -> Option<u32> {
        const EM_CUDA: u64 = 190;

        // It is in the flags, where version 8 of the ABI moved it up by a byte.
        let offset = if field(self.0, 8, 1) < 8 { 48 } else { 49 };
        (self.machine() == EM_CUDA).then_some(field(self.0, offset, 1) as u32)
    }

    /// The offset of each segment's entry.
    pub fn segment_entries(self) -> impl Iterator<Item = u64> {
        let (first, step) = (field(self.0, 32, 8), field(self.0, 54, 2));
        (0..field(self.0, 56, 2)).map(move |index| first.saturating_add(index * step))
    }
}

/// The offset just past the bytes that a segment with this entry has in the file.
pub fn segment_end(entry: &[u8]) -> u64 {
    field(entry, 8, 8).saturating_add(field(entry, 32, 8))
}

impl<'a> Elf<'a> {
    /// There is none unless the header and both tables are within the file, and the first section
    /// is the null one.
    pub fn new(file: &'a [u8]) -> Option<Self> {
        const ET_REL: u64 = 1;

        let Header(header) = Header::new(file)?;
        let is_usual = part(header, 4, 2)? == [2, 1];
        (is_usual && field(header, 52, 2) == HEADER_BYTES).then_some(())?;
        let table = |offset, count: u64, entry_size, expected: u64| {
            (count == 0 || entry_size == expected).then_some(())?;
            part(file, offset, count.checked_mul(expected)?)
        };
        // Numbers that do not fit the header are in the first section's.
        let sections_at = field(header, 40, 8);
        let first = part(file, sections_at, SECTION_BYTES)?;
        let count = match field(header, 60, 2) {
            0 => field(first, 32, 8),
            count => (field(first, 32, 8) == 0).then_some(count)?,
        };
        // The first section is otherwise null, and the driver reads its offset all the same.
        (count > 0 && field(first, 4, 4) == 0 && field(first, 24, 8) == 0).then_some(())?;
        let (segments_at, segment_count) = (field(header, 32, 8), field(header, 56, 2));
        Some(Self {
            file,
            segments: table(
                segments_at,
                segment_count,
                field(header, 54, 2),
                SEGMENT_BYTES,
            )?,
            sections: table(sections_at, count, field(header, 58, 2), SECTION_BYTES)?,
            names: match field(header, 62, 2) {
                SHN_XINDEX => field(first, 40, 4),
                index => index,
            },
            is_relocatable: field(header, 16, 2) == ET_REL,
            has_first_flag: field(header, 8, 1) >= 8 && field(header, 48, 1) & 1 != 0,
        })
    }

    pub fn are_segments_inside(self) -> bool {
        let mut entries = self.segments.chunks_exact(SEGMENT_BYTES as usize);
        entries.all(|entry| segment_end(entry) <= self.file.len() as u64)
    }

    pub fn section(self, index: u64) -> Option<Section<'a>> {
        let entry = part(
            self.sections,
            index.checked_mul(SECTION_BYTES)?,
            SECTION_BYTES,
        )?;
        let (kind, size) = (field(entry, 4, 4), field(entry, 32, 8));
        Some(Section {
            name: field(entry, 0, 4),
            kind,
            flags: field(entry, 8, 8),
            size,
            link: field(entry, 40, 4),
            info: field(entry, 44, 4),
            alignment: field(entry, 48, 8),
            entry_size: field(entry, 56, 8),
            bytes: match EMPTY_SECTIONS.contains(&kind) {
                true => Some(&[]),
                false => part(self.file, field(entry, 24, 8), size),
            },
        })
    }

    pub fn sections(self) -> impl Iterator<Item = Section<'a>> {
        (0..).map_while(move |index| self.section(index))
    }

    /// The string at `offset` of the string table in section `table`.
    pub fn string(self, table: u64, offset: u64) -> Option<&'a [u8]> {
        let table = self.section(table).filter(|it| it.kind == SHT_STRTAB)?;
        let rest = table.bytes?.get(offset.try_into().ok()?..)?;
        Some(core::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes())
    }

    /// The symbols with global binding, and their names.
    pub fn globals(self) -> impl Iterator<Item = (&'a [u8], Symbol)> {
        const STB_GLOBAL: u64 = 1;

        let tables = self.sections().filter(|table| table.kind == SHT_SYMTAB);
        tables.flat_map(move |table| {
            let globals = table.symbols().filter(|it| it.binding == STB_GLOBAL);
            globals.filter_map(move |it| Some((self.string(table.link, it.name)?, it)))
        })
    }
}

impl<'a> Section<'a> {
    /// Whether its size counts bytes of the file.
    pub fn is_in_file(self) -> bool {
        !EMPTY_SECTIONS.contains(&self.kind)
    }

    /// Its whole entries of `size` bytes.
    pub fn entries(self, size: u64) -> impl Iterator<Item = &'a [u8]> {
        self.bytes.unwrap_or_default().chunks_exact(size as usize)
    }

    /// Its entries, if it is a symbol table.
    pub fn symbols(self) -> impl Iterator<Item = Symbol> {
        (0..).map_while(move |index| self.symbol(index))
    }

    pub fn symbol(self, index: u64) -> Option<Symbol> {
        let entry = part(self.bytes?, index.checked_mul(SYMBOL_BYTES)?, SYMBOL_BYTES)?;
        Some(Symbol {
            name: field(entry, 0, 4),
            binding: field(entry, 4, 1) >> 4,
            kind: field(entry, 4, 1) & 0xf,
            other: field(entry, 5, 1),
            section: field(entry, 6, 2),
            value: field(entry, 8, 8),
            size: field(entry, 16, 8),
        })
    }
}

impl Symbol {
    pub fn is_defined(self) -> bool {
        const MEMORY_SPACE: u64 = 0xe0;
        const SHARED: u64 = 0x40;

        // A relocatable link gives dynamic shared memory a section, though any unit may declare it.
        let is_dynamic = self.other & MEMORY_SPACE == SHARED && self.size == 0;
        !is_dynamic && ![SHN_UNDEF, SHN_COMMON].contains(&self.section)
    }
}

/// The `size` bytes at `offset`, if they are all there.
pub fn part(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    bytes.get(offset.try_into().ok()?..offset.checked_add(size)?.try_into().ok()?)
}

/// A little-endian integer of `size` bytes, in a record that is known to be long enough.
pub fn field(record: &[u8], offset: usize, size: usize) -> u64 {
    let digits = record.get(offset..offset + size).unwrap_or_default().iter();
    digits.rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
