//! Reads the methods of types and interfaces from the type descriptors by which Go's runtime does type assertions. A
//! stripped program has them too. The layouts are those of `internal/abi/type.go`.

use memchr::memmem;

use super::FunctionTable;
use super::data::{FIELD_SIZE, FIELDS, FLAGS, GoData, KIND_STRUCT};
use crate::base::address::FileAddress;
use crate::target::symbols::names::plain_go_name;

const KIND_INTERFACE: u8 = 20;
const KIND_POINTER: u8 = 22;

/// The offset of the field that leads from the descriptor of `T` to that of `*T`.
const POINTER_TO_THIS: u64 = 44;
/// The flag for a descriptor that is followed by an `UncommonType`, which has the package and the methods.
const HAS_UNCOMMON: u8 = 1;
const POINTER_UNCOMMON: u64 = 56;
const INTERFACE_PACKAGE: u64 = 48;
const INTERFACE_METHODS: u64 = 56;
const METHOD_SIZE: u64 = 16;
const INTERFACE_METHOD_SIZE: u64 = 8;
/// What the linker writes in place of the offset of a function that it has dropped.
const DROPPED: u64 = 0xffff_ffff;

// The flags in the first byte of a name.
const IS_EXPORTED: u8 = 1;
const HAS_PACKAGE: u8 = 4;
const IS_EMBEDDED: u8 = 8;

/// A type that has a name or methods, by the address of its descriptor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedType(FileAddress);

/// A method. A type implements an interface if it has methods that are equal to all of the interface's.
#[derive(PartialEq, Eq)]
pub struct Method<'a> {
    pub name: &'a [u8],
    /// The package of a name that is not exported.
    pub package: &'a [u8],
    /// The offset of the descriptor of its function type, of which the linker keeps one copy.
    signature: u64,
}

pub struct Interface<'a> {
    pub type_: NamedType,
    /// The name with its import path, such as `net/http.Handler`.
    pub name: String,
    pub methods: Vec<Method<'a>>,
}

pub struct MethodSets<'a> {
    data: &'a GoData,
    /// The address that the offsets of names and types are counted from.
    base: FileAddress,
    types: Vec<NamedType>,
}

impl<'a> MethodSets<'a> {
    /// Finds the types. Go's own list of them differs between releases, so they are found by their shape: the
    /// descriptor of `*T` starts with two words that are 8, and it and that of `T` lead to each other.
    pub fn new(table: &'a FunctionTable) -> MethodSets<'a> {
        let (data, base) = (&table.data, table.types);
        let start = [8u64, 8].map(u64::to_le_bytes).concat();
        let section = data.elf.sections.iter().find(|section| section.addresses.contains(&base));
        let bytes = section.and_then(|section| data.elf.bytes(base)?.get(..(section.addresses.end - base) as usize));
        let bytes = bytes.unwrap_or_default();
        // Matches may overlap, since what precedes a descriptor can end in an 8.
        let finder = memmem::Finder::new(&start);
        let next = |from: usize| Some(from + finder.find(&bytes[from..])?);
        let pointee = |offset: usize| {
            let pointer = base.checked_add(offset as u64).filter(|&it| data.kind(it) == Some(KIND_POINTER))?;
            let type_ = data.element(pointer)?;
            (data.number(type_, POINTER_TO_THIS, 4)? == offset as u64).then_some(NamedType(type_))
        };
        let types = std::iter::successors(next(0), |last| next(last + 1)).filter_map(pointee).collect();
        MethodSets { data, base, types }
    }

    pub fn all(&self) -> impl Iterator<Item = NamedType> {
        self.types.iter().copied()
    }

    /// The address that the 32-bit offset at `record + field` stands for, unless that is zero.
    fn follow(&self, record: FileAddress, field: u64) -> Option<FileAddress> {
        self.base.checked_add(self.data.number(record, field, 4).filter(|&offset| offset != 0)?)
    }

    /// The `UncommonType` of `*T`, whose methods include those of `T`.
    fn uncommon(&self, type_: NamedType) -> Option<FileAddress> {
        let pointer = self.follow(type_.0, POINTER_TO_THIS)?;
        pointer.checked_add(POINTER_UNCOMMON).filter(|_| self.has_flag(pointer, FLAGS, HAS_UNCOMMON))
    }

    fn has_flag(&self, record: FileAddress, field: u64, flag: u8) -> bool {
        self.data.byte(record, field).is_some_and(|flags| flags & flag != 0)
    }

    /// Reads the method in `record`. `package` is that of its type.
    fn method(&self, record: FileAddress, package: &'a [u8]) -> Option<Method<'a>> {
        let address = self.follow(record, 0)?;
        let name = self.data.name(address)?;
        let package = if self.has_flag(address, 0, IS_EXPORTED) {
            &[]
        } else if self.has_flag(address, 0, HAS_PACKAGE) {
            // The offset of the package's name follows the flags, the length in groups of 7 bits, and the text.
            let length_size = name.len().checked_ilog(128).unwrap_or(0) + 1;
            self.data.name(self.follow(address, 1 + u64::from(length_size) + name.len() as u64)?)?
        } else {
            package
        };
        Some(Method { name, package, signature: self.data.number(record, 4, 4)? })
    }

    /// The methods of `*T`, each with the address of its record.
    fn method_records(&self, type_: NamedType) -> Option<impl Iterator<Item = (Method<'a>, FileAddress)>> {
        let uncommon = self.uncommon(type_)?;
        let package = self.follow(uncommon, 0).and_then(|name| self.data.name(name)).unwrap_or_default();
        let first = uncommon.checked_add(self.data.number(uncommon, 8, 4)?)?;
        let records = records(first, self.data.number(uncommon, 4, 2)?, METHOD_SIZE);
        Some(records.map_while(move |record| Some((self.method(record, package)?, record))))
    }

    /// The methods of a pointer to `type_`.
    pub fn methods(&self, type_: NamedType) -> Vec<Method<'a>> {
        self.method_records(type_).into_iter().flatten().map(|(method, _)| method).collect()
    }

    /// Whether the program has the code that a call of `method` on `type_` through an interface leads to.
    pub fn is_linked(&self, type_: NamedType, method: &Method) -> bool {
        let mut records = self.method_records(type_).into_iter().flatten();
        records.any(|(own, record)| own == *method && self.data.number(record, 8, 4) != Some(DROPPED))
    }

    /// The type of `method`, such as `func([]uint8) (int, error)`.
    pub fn signature(&self, method: &Method) -> Option<String> {
        self.data.type_name(self.base, self.base.checked_add(method.signature)?)
    }

    /// The name of `type_` without its package and its type arguments.
    fn identifier(&self, type_: NamedType) -> Option<String> {
        let name = plain_go_name(self.data.type_name(self.base, type_.0)?.as_bytes());
        Some(name.split_once('.').map_or(name.as_str(), |(_, identifier)| identifier).to_owned())
    }

    /// The import path and the identifier with which the names of the methods of `type_` begin.
    pub fn receiver(&self, type_: NamedType) -> Option<(String, String)> {
        let package = self.data.name(self.follow(self.uncommon(type_)?, 0)?)?;
        Some((plain_go_name(package), self.identifier(type_)?))
    }

    pub fn interface(&self, type_: NamedType) -> Option<Interface<'a>> {
        self.data.kind(type_.0).filter(|&kind| kind == KIND_INTERFACE)?;
        let package = self.data.pointer(type_.0, INTERFACE_PACKAGE).filter(|&name| name != FileAddress::ZERO);
        let package = package.and_then(|name| self.data.name(name)).unwrap_or_default();
        let first = self.data.pointer(type_.0, INTERFACE_METHODS)?;
        let records = records(first, self.data.word(type_.0, INTERFACE_METHODS + 8)?, INTERFACE_METHOD_SIZE);
        let methods = records.map(|record| self.method(record, package)).collect::<Option<_>>()?;
        let identifier = self.identifier(type_)?;
        let name = if package.is_empty() { identifier } else { format!("{}.{identifier}", plain_go_name(package)) };
        Some(Interface { type_, name, methods })
    }

    /// The types that the struct `type_` embeds, itself or through a pointer.
    pub fn embedded(&self, type_: NamedType) -> Vec<NamedType> {
        let data = self.data;
        let fields = || {
            data.kind(type_.0).filter(|&kind| kind == KIND_STRUCT)?;
            Some(records(data.pointer(type_.0, FIELDS)?, data.word(type_.0, FIELDS + 8)?, FIELD_SIZE))
        };
        let fields = fields().into_iter().flatten().map_while(|it| Some((data.pointer(it, 0)?, data.pointer(it, 8)?)));
        let embedded = fields.filter(|&(name, _)| self.has_flag(name, 0, IS_EMBEDDED)).map(|(_, type_)| type_);
        let named = |type_| if data.kind(type_) == Some(KIND_POINTER) { data.element(type_) } else { Some(type_) };
        embedded.filter_map(named).map(NamedType).collect()
    }
}

/// The addresses of `count` records of `size` bytes, from `first` on.
fn records(first: FileAddress, count: u64, size: u64) -> impl Iterator<Item = FileAddress> {
    (0..count).map_while(move |index| first.checked_add(index.checked_mul(size)?))
}
