//! Linking images with nvJitLink.

mod archive;
mod session;
mod symbols;

use alloc::vec::Vec;

use self::session::{Input, Linked};
use super::{
    Architecture, AsPath, CompileError, Format, Image, Target,
    error::{Outcome, invalid},
    path,
    text::{self, Strings},
};
use crate::{
    Error, Result, fallible, nvjitlink,
    sys::{elf, nvjitlink as sys},
};

/// Beside IR alone, nvJitLink 13.0 takes even a relocatable link for the whole program.
const NOTHING: Input<'_> = Input {
    name: c"nothing",
    code: Some((
        Format::Ptx,
        b".version 8.0\n.target sm_75\n.address_size 64\n\0",
    )),
};

/// Links relocatable PTX, cubins, fatbins and link-time IR into one image.
///
/// Link-time optimisation is on whenever an input is IR, or holds nothing else. The setters cannot fail:
/// [`link`](Self::link) returns the first mistake among them.
#[derive(Debug)]
#[must_use]
pub struct Linker<'a> {
    target: Target,
    images: Vec<&'a Image>,
    files: Strings,
    options: Strings,
    mistake: Option<Error>,
}

impl<'a> Linker<'a> {
    /// A link that makes a cubin or, if every input is link-time IR, PTX.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            images: Vec::new(),
            files: Strings::default(),
            options: Strings::default(),
            mistake: None,
        }
    }

    /// Adds an input. The log calls them "input 1", "input 2" and so on.
    pub fn input(mut self, image: &'a Image) -> Self {
        self.mistake = self
            .mistake
            .or(fallible::push(&mut self.images, image).err());
        self
    }

    /// Adds an input from a file, such as the toolkit's `libcudadevrt.a`.
    ///
    /// # Safety
    ///
    /// At the time of the link it must be a well-formed image, object file or library, since the
    /// linker trusts the offsets inside it.
    pub unsafe fn file(mut self, path: impl AsPath) -> Self {
        self.mistake = self.mistake.or(self.files.push(&[path.path_bytes()]).err());
        self
    }

    /// Passes one argument to nvJitLink as it is, such as `-lineinfo` or `-verbose`.
    pub fn option(mut self, option: &str) -> Self {
        let pushed = if option.starts_with("-arch") || option == "-ptx" {
            Err(invalid(
                &"the architecture and the format come from the Target, not from an option",
            ))
        } else {
            self.options.push(&[option.as_bytes()])
        };
        self.mistake = self.mistake.or(pushed.err());
        self
    }

    /// Links. The image has the linker's log and the lowered names of all inputs.
    pub fn link(&self) -> Result<Image, CompileError> {
        self.check_settings()?;
        let mut names = Strings::default();
        for number in 1..=self.images.len() {
            names.push_formatted(format_args!("input {number}"))?;
        }
        let mut inputs = fallible::with_capacity(self.images.len() + self.files.iter().count())?;
        inputs.extend(
            self.images
                .iter()
                .zip(names.iter())
                .map(|(image, name)| Input {
                    name,
                    code: Some((image.format, &image.bytes)),
                }),
        );
        inputs.extend(self.files.iter().map(|name| Input { name, code: None }));

        self.check_architectures(&inputs)?;

        let Linked { bytes, log } = self.link_inputs(&inputs)?;
        let bytes = match bytes {
            Ok(bytes) => bytes,
            Err(error) => return Err(CompileError::new(error, log)),
        };
        let mut image = Image::of(self.target, bytes)?;
        image.log = log;
        for input in &self.images {
            image.names.extend(&input.names)?;
        }
        Ok(image)
    }

    /// Refuses a cubin for another architecture, after which nvJitLink could never link again.
    fn check_architectures(&self, inputs: &[Input<'_>]) -> Outcome<()> {
        let wanted = self.target.architecture();
        let (major, minor) = wanted.compute_capability();
        for (position, input) in inputs.iter().enumerate() {
            let mut start = [0; elf::HEADER_BYTES as usize];
            if input.code.is_none() {
                path::read_start(input.name.to_bytes(), &mut start)?;
            }
            let header = input.code.map_or(start.as_slice(), |(_, bytes)| bytes);
            let Some(number) = elf::Header::new(header).and_then(elf::Header::architecture) else {
                continue;
            };
            // The header does not have the `a` of `sm_90a`.
            let told = self
                .images
                .get(position)
                .and_then(|image| image.architecture);
            let own = told.unwrap_or(Architecture::numbered(number));
            let is_specific = own == own.specific() && own != wanted;
            let suits = number / 10 == major
                && number % 10 <= minor
                && (!is_specific || number % 10 == minor && nvjitlink::version()? == (13, 0));
            if !suits {
                let name = text::Lossy(input.name.to_bytes());
                return Err(CompileError::detailed(
                    invalid(&"an input is for another architecture"),
                    format_args!("{name} is a cubin for {own}, not {wanted}"),
                ));
            }
        }
        Ok(())
    }

    fn check_settings(&self) -> Result<()> {
        self.mistake.map_or(Ok(()), Err)?;
        if self.images.is_empty() && self.files.iter().next().is_none() {
            return Err(invalid(&"a link needs at least one input"));
        }
        let may_be_ir = |image: &&Image| matches!(image.format, Format::LtoIr | Format::Fatbin);
        match self.target.format() {
            Format::Cubin => Ok(()),
            Format::Ptx if self.images.iter().all(may_be_ir) => Ok(()),
            _ => Err(invalid(
                &"a link makes a cubin or, if every input is link-time IR, PTX",
            )),
        }
    }

    fn link_inputs(&self, inputs: &[Input<'_>]) -> Outcome<Linked> {
        // The optimiser reports a symbol that is defined twice by itself.
        if self.target.format() == Format::Ptx {
            return Ok(self.run(inputs, &["-lto", "-ptx"])?);
        }
        if inputs
            .iter()
            .all(|it| matches!(it.code, Some((Format::LtoIr, _))))
        {
            return Ok(self.run(inputs, &["-lto"])?);
        }
        let mut cubins = fallible::with_capacity(inputs.len())?;
        let mut has_ir = self.options.bytes().any(|option| option == b"-lto");
        for &input in inputs {
            cubins.push(self.as_cubin(input, &mut has_ir)?);
        }
        let mut readable = fallible::to_vec(inputs)?;
        for (input, cubin) in readable.iter_mut().zip(&cubins) {
            input.code = cubin
                .as_deref()
                .map(|it| (Format::Cubin, it))
                .or(input.code);
        }
        symbols::check(&readable)?;
        self.files
            .bytes()
            .try_for_each(|it| self.check_members(it))?;

        let linked = self.run(inputs, if has_ir { &["-lto"] } else { &[] })?;
        // Where the IR has a kernel, the optimiser drops the functions that only other code calls.
        if has_ir && linked.bytes.is_err() && linked.log.contains("Undefined reference") {
            return Ok(self.run(&readable, &[])?);
        }
        Ok(linked)
    }

    /// Refuses an archive in which two members define one symbol.
    fn check_members(&self, file: &[u8]) -> Outcome<()> {
        let archive = archive::read(file)?;
        if archive::members(&archive).nth(1).is_none() {
            return Ok(());
        }
        let (mut names, mut cubins) = (Strings::default(), Vec::new());
        for (number, member) in (1_usize..).zip(archive::members(&archive)) {
            let alone = archive::of(member)?;
            let input = Input {
                name: c"member.a",
                code: Some((Format::Fatbin, &alone)),
            };
            if let Some(cubin) = self.as_cubin(input, &mut false)? {
                names.push_formatted(format_args!("member {number} of {}", text::Lossy(file)))?;
                fallible::push(&mut cubins, cubin)?;
            }
        }
        let mut members = fallible::with_capacity(cubins.len())?;
        members.extend(names.iter().zip(&cubins).map(|(name, cubin)| Input {
            name,
            code: Some((Format::Cubin, cubin)),
        }));
        symbols::check(&members)
    }

    /// Links IR, a fatbin or a file by itself into a relocatable cubin, whose symbols can be read.
    ///
    /// There is none for other inputs, or for a faulty one, which the real link will report.
    fn as_cubin(&self, input: Input<'_>, has_ir: &mut bool) -> Outcome<Option<Vec<u8>>> {
        const HOLDS_IR: i32 = sys::NVJITLINK_ERROR_LTO_NOT_ENABLED.0;

        if matches!(input.code, Some((Format::Ptx | Format::Cubin, _))) {
            return Ok(None);
        }
        let Linked { bytes, log } = self.run(&[input], &["-r"])?;
        match bytes {
            Err(error) if session::is_stuck() => Err(CompileError::new(error, log)),
            Err(error) if error.code() == Some(HOLDS_IR) => {
                *has_ir = true;
                // Without the last option, nvJitLink 13.0 drops the functions that no kernel calls.
                let mode = ["-r", "-lto", "-Xnvvm=--force-device-c"];
                Ok(self.run(&[input, NOTHING], &mode)?.bytes.ok())
            }
            bytes => Ok(bytes.ok()),
        }
    }

    /// Links with the caller's options and those of `mode`.
    fn run(&self, inputs: &[Input<'_>], mode: &[&str]) -> Result<Linked> {
        let mut options = Strings::default();
        options.push_formatted(format_args!("-arch={}", self.target.architecture()))?;
        // The cache initialises CUDA, after which a forked child cannot use it.
        options.push(&[b"-no-cache"])?;
        // The mode has `-lto` where it belongs. In a run without IR it is an error.
        let suits = |option: &&[u8]| *option != b"-lto";
        let (mode, given) = (mode.iter().map(|it| it.as_bytes()), self.options.bytes());
        for option in mode.chain(given.filter(suits)) {
            options.push(&[option])?;
        }
        // SAFETY: an `Image` is well formed, as is what nvJitLink makes, and `file`'s caller vouches
        // for the files.
        unsafe { session::link(inputs, &options, self.target.format()) }
    }
}
