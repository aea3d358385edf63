//! Typed handles, typed attributes, and the other sections that add to a table of format 1.

use crate::toy::{Edits, Toy, assert_has, code, edited};

const DECLARATIONS: &str = "
typedef struct toyShelf_st *toyShelf;
typedef enum toyKnob { TOY_KNOB_WIDTH, TOY_KNOB_LIT, TOY_KNOB_PEGS } toyKnob;
typedef struct toyLabel { char text[8]; unsigned int flags; } toyLabel;
toyStatus toyStart(void);
toyStatus toyShelfFind(int index, toyShelf *shelf);
toyStatus toyShelfGetName(toyShelf shelf, char *name, int length);
toyStatus toyShelfGetNear(toyShelf shelf, size_t *count, toyShelf *near);
toyStatus toyShelfTilt(toyShelf shelf, int degrees);
toyStatus toyShelfPlace(toyShelf shelf, const toyPlace *place);
toyStatus toyShelfRemove(toyShelf shelf);
toyStatus toyShelfHold(toyShelf shelf, toyBox box);
toyStatus toyGetKnob(toyKnob knob, void *value, size_t size);
toyStatus toySetKnob(toyKnob knob, const void *value);
toyStatus toyStack(const int *sizes, int rank, const int *gaps);";

const FILE: &str = "codegen/annotations/toy/typed.toml";

const SECTIONS: &str = r#"[function]
toyStart = { safe = true }
toyShelfFind = { shelf = "out", safe = true }
toyShelfGetName = { name = "out str(length)" }
toyShelfGetNear = { near = "fill(count)" }
"toyShelf{Tilt,Hold}" = {}
toyShelfPlace = { place = "in" }
toyShelfRemove = { shelf = "destroyed" }
toyGetKnob = { value = "out slice(size)", unsafe = "It must be aligned." }
toySetKnob = { value = "raw(must have the type)" }
toyStack = { sizes = "in slice(rank)", gaps = "in padded(4, rank - 1)", safe = true }

[type]
toyShelf = { threads = "any" }

[methods.Shelf]
handle = "toyShelf"
doc = "A shelf."
start = "toyStart"
drops = ["shelf", "get"]
reads = [
    "toyShelfFind",
    "toyShelfGet{Name,Near}",
]
changes = ["toyShelfTilt"]
names = { new = "toyShelfFind" }

[attribute_call]
toyGetKnob = { get = "value" }
toySetKnob = { set = "value", unsafe = "Nobody may be looking." }

[attribute]
TOY_KNOB_WIDTH = "u64"
TOY_KNOB_LIT = "bool in i32"
TOY_KNOB_PEGS = "read-only toyColour list"

[record]
toyWheel = { element = true }
toyLabel = { flags = "flags(toyTrait)" }

[topic]
typed_shelves = ["Shelf"]

[header_version]
TOY_VERSION = "toyVersion"
"#;

fn toy(edits: Edits<'_>) -> Toy {
    let mut toy = Toy::new();
    toy.pinned = vec![toy.toolkit("13.0", &[("/* more functions */", DECLARATIONS)])];
    toy.write(FILE, edited(SECTIONS, edits));
    toy
}

#[test]
fn each_section_gives_its_code() {
    let output = toy(&[]).generate(None).unwrap();
    assert_has(
        &code(&output),
        &[
            "pub fn new(index: c_int) -> Result<checked::Shelf> {\n        Self::start()?;",
            "#[doc(alias(\"toyShelfGetName\"))]\n    #[inline]\n    pub fn name(self) -> Result<String>",
            "pub fn near(self) -> Result<Vec<checked::Shelf>>",
            "pub fn tilt(self, degrees: c_int) -> Result<()>",
            "pub fn get_knob<T: Copy, M>(",
            "pub fn get_knob_list<T: Copy, M>(",
            "/// - Nobody may be looking.\n#[doc(alias(\"toySetKnob\"))]\npub unsafe fn set_knob<T: Copy>(",
            "bool, Settable> =\n    Attribute::new(sys::TOY_KNOB_LIT, 4, Form::Bool);",
            "[cuda_sys::toy::toyColour]> =",
            "pub fn stack(sizes: &[c_int], gaps: &[c_int])",
            "element!(toyWheel: c_int);",
            "flag_field!(toyLabel.flags: fn flags, fn set_flags, toyTrait);",
            "debug!(toyLabel(text as Text, flags));",
            "Ask `toyVersion` about that.\npub const TOY_VERSION",
            "mod typed_shelves;",
            "(https://example.org/toy#:~:text=toyStatus-,toyShelfTilt)",
        ],
    );
    let is_safe = |name| output.plans[0].has_safe_typed_form(name);
    let names = ["toyShelfTilt", "toyGetKnob", "toySetKnob", "toyShelfPlace"];
    assert_eq!(names.map(is_safe), [true, true, false, false]);
}

#[test]
fn a_setter_is_never_among_the_cases_for_a_gpu() {
    let output = toy(&[]).generate(None).unwrap();
    let cases = &output.files[std::path::Path::new("tests/scenarios/typed/generated/toy/mod.rs")];
    let (reads, rest) = cases.split_once("const CHANGES").unwrap();
    assert!(reads.contains("toyShelfGetName") && !reads.contains("toyShelfTilt"));
    assert!(rest.contains("toyShelfTilt"));
}

const TRAY: &str = r#"[function]
toyTrayCreate = { tray = "out", safe = true }
toyTrayDestroy = { tray = "inout", unsafe = "It must not be used again." }
toyTrayShape = { sizes = "in slice(rank)", gaps = "in slice(rank)" }
toyTrayGetNoteSize = { size = "out" }
toyTrayGetNote = { note = "out sized(toyTrayGetNoteSize)" }

[handle.Tray]
doc = "A tray."
create = { new = "toyTrayCreate" }
destroy = "toyTrayDestroy"

[methods.Tray]
handle = "toyTray"
drops = ["tray", "get"]
reads = ["toyTrayGetNote"]
sets = ["toyTrayShape"]
"#;

#[test]
fn an_owned_object_is_set_from_slices_and_read_into_a_vector() {
    let declarations = "
typedef struct toyTray_st *toyTray;
toyStatus toyTrayCreate(toyTray *tray);
toyStatus toyTrayDestroy(toyTray *tray);
toyStatus toyTrayShape(toyTray tray, int rank, const int *sizes, const int *gaps);
toyStatus toyTrayGetNoteSize(toyTray tray, size_t *size);
toyStatus toyTrayGetNote(toyTray tray, char *note);";
    let mut toy = Toy::new();
    toy.pinned = vec![toy.toolkit("13.0", &[("/* more functions */", declarations)])];
    toy.write(FILE, TRAY);
    assert_has(
        &code(&toy.generate(None).unwrap()),
        &[
            "destroy tray_destroy(&mut), reach",
            "pub fn shape(&self, sizes: &[c_int], gaps: &[c_int]) -> Result<()>",
            "pub fn note(&self) -> Result<Vec<u8>>",
            "const SETS: &[Read] = &[\n    Read {\n        name: \"toyTrayShape\"",
            ".shape(&mut n.items(2), &mut n.items(2))",
        ],
    );
}

/// What is replaced, by what, and a part of the one message.
const MISTAKES: &[(&str, &str, &str)] = &[
    (
        "Get{Name,Near}",
        "Get{Name,Naer}",
        "the nearest is `toyShelfGetNear`",
    ),
    ("Get{Name,Near}", "Remove", "the caller's to give up"),
    ("Get{Name,Near}", "Hold", "`box_` must be a live handle"),
    ("Get{Name,Near}", "Get{Name,Name}", "`name` is taken"),
    (
        "[\"toyShelfTilt\"]",
        "[\"toyShelfPlace\"]",
        "nothing but values",
    ),
    ("changes =", "sets =", "only a type of [handle] has `sets`"),
    (
        "TOY_KNOB_WIDTH",
        "TOY_KNOB_WDITH",
        "the nearest is `TOY_KNOB_WIDTH`",
    ),
    ("\"u64\"", "\"toyPlace\"", "no number, enum or handle"),
    ("\"u64\"", "\"u64 in u8\"", "`in` needs an integer"),
    ("\"u64\"", "\"u64 list\"", "must be `type`"),
    ("toyColour list", "bool list", "a list cannot hold `bool`"),
    (
        "get = \"value\"",
        "get = \"valeu\"",
        "the nearest is `value`",
    ),
    (
        "get = \"value\"",
        "set = \"value\"",
        "must point to the value's bytes",
    ),
    ("toyWheel =", "toyPart =", "holds more than numbers"),
    ("flags = \"flags(", "text = \"flags(", "is not an integer"),
    ("(toyTrait)", "(toyTriat)", "the nearest is `toyTrait`"),
    ("typed_shelves", "shelves", "no function is in `shelves`"),
    (
        "\"toyVersion\"",
        "\"toyVersoin\"",
        "the nearest is `toyVersion`",
    ),
    ("4, rank - 1", "4, rank", "must have the form"),
];

#[test]
fn one_mistake_gives_one_line() {
    let toy = toy(&[]);
    for (from, to, expected) in MISTAKES {
        toy.write(FILE, edited(SECTIONS, &[(from, to)]));
        let line = SECTIONS[..SECTIONS.find(from).unwrap()]
            .matches('\n')
            .count()
            + 1;
        let (place, mistakes) = (format!("{FILE}:{line}: "), toy.mistakes(None));
        let is_right = |only: &String| only.starts_with(&place) && only.contains(expected);
        assert!(
            matches!(&mistakes[..], [only] if is_right(only)),
            "{to}: {mistakes:#?}"
        );
    }
}

#[test]
fn a_new_type_needs_a_handle_that_any_thread_may_use() {
    let toy = toy(&[("\"any\"", "\"readers\"")]);
    assert_has(&toy.mistakes(None).concat(), &["needs `threads = \"any\"`"]);
}

#[test]
fn a_function_whose_signature_changes_loses_its_safe_form() {
    let toy = toy(&[]);
    // The function's own entry fits the second of these, and not the first.
    for parameter in ["int *degrees", "toyBox degrees"] {
        let changed = DECLARATIONS.replace("int degrees", parameter);
        let output = toy.upgrade(&[("/* more functions */", &changed)]);
        assert!(!output.plans[0].has_safe_typed_form("toyShelfTilt"));
        assert!(output.plans[0].has_safe_typed_form("toyShelfGetName"));
        assert_eq!(output.plans[0].outdated.len(), 1);
    }
}

#[test]
fn a_link_goes_to_the_page_of_the_innermost_open_group() {
    let mut toy = Toy::new();
    let edits = [
        (
            "toyStatus toyVersion",
            "/** @defgroup outer A\n @{ */ toyStatus toyVersion",
        ),
        (
            "toyStatus toyPeek(void);",
            "/** @defgroup inner B\n @{ */ toyStatus toyPeek(void); /** @} */",
        ),
    ];
    toy.pinned = vec![toy.toolkit("13.0", &edits)];
    toy.edit_table(&[("example.org/toy", "example.org/{group}")]);
    let pages = [
        "inner.html#:~:text=toyStatus-,toyPeek)",
        "outer.html#:~:text=toyStatus-,toyOpen)",
    ];
    assert_has(&code(&toy.generate(None).unwrap()), &pages);
}
