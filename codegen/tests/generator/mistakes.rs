//! Each mistake in the table gets one line: its place, its cause and the nearest valid name.

use crate::toy::{TABLE, TABLE_FILE, Toy, assert_has, edited, place};

/// What is replaced, by what, and a part of the one message.
const CASES: &[(&str, &str, &str)] = &[
    // [library]
    ("[library]", "[libary]", "the nearest is `library`"),
    ("format = 1", "format = 2", "reads format 1, not 2"),
    ("title =", "titel =", "the nearest is `title`"),
    ("title = \"Toy\"", "title = Toy", "this is not TOML"),
    ("\"toy.h\"", "\"toi.h\"", "the nearest is `toy.h`"),
    (
        "\"toy.h\"",
        "\"toy.h\", \"toys.h\"",
        "`toys.h` is not a header",
    ),
    (
        "\"toyStatus\"",
        "\"toyStatos\"",
        "the nearest is `toyStatus`",
    ),
    (
        "words = [\"2D\"]",
        "uses = [\"toi\"]",
        "`toi` is not a library",
    ),
    (
        "words = [\"2D\"]",
        "words = \"2D\"",
        "must be a list of strings",
    ),
    (
        "words = [\"2D\"]",
        "per_thread = \"TOY_THREADS\"",
        "changes no function's symbol",
    ),
    (
        "\"toyAddress\"",
        "\"toyAdress\"",
        "the nearest is `toyAddress`",
    ),
    ("latch =", "lach =", "the nearest is `latch`"),
    (
        "\"toyLastError\"",
        "\"toyLastEror\"",
        "the nearest is `toyLastError`",
    ),
    (
        "\"sticky\", \"unknown\"",
        "\"stiky\"",
        "the nearest is `sticky`",
    ),
    (
        "\"toyVersion\"",
        "\"toyVersoin\"",
        "the nearest is `toyVersion`",
    ),
    ("form =", "from =", "the nearest is `form`"),
    // [flags]
    ("[flags]", "[flag]", "the nearest is `flags`"),
    ("toyTrait =", "toyTriat =", "the nearest is `toyTrait`"),
    ("\"enum\"", "\"enun\"", "the nearest is `enum`"),
    ("{ prefix =", "{ prefx =", "the nearest is `prefix`"),
    (
        "\"TOY_OPEN_\"",
        "\"TOY_SHUT_\"",
        "no integer macro is a member",
    ),
    (
        "{ prefix = \"TOY_OPEN_\"",
        "{ members = [\"TOY_OPEN_RED\"]",
        "the nearest is `TOY_OPEN_READ`",
    ),
    ("\"TOY_OPEN_\" }", "\"TOY_OPEN_\"", "this is not TOML"),
    // [error]
    (
        "TOY_ERROR_BUSY =",
        "TOY_ERROR_BUZY =",
        "the nearest is `TOY_ERROR_BUSY`",
    ),
    (
        "\"not-ready\"",
        "\"not_ready\"",
        "the nearest is `not-ready`",
    ),
    ("\"not-ready\"", "\"ask-driver\"", "needs a `why`"),
    (
        "\"not-ready\"",
        "{ class = \"ask-driver\", wy = \"x\" }",
        "the nearest is `why`",
    ),
    (
        "\"not-ready\"",
        "\"sticky\"",
        "has no fingerprint of its text",
    ),
    (
        "{ class = \"recoverable\"",
        "{ clas = \"recoverable\"",
        "the nearest is `class`",
    ),
    (
        "text = \"",
        "text = \"A spring ",
        "eight hexadecimal digits",
    ),
    // [function]
    (
        "toyMove = {",
        "toyMove = { synchronizes = true, may_synchronize = true,",
        "keep one of them",
    ),
    ("toyMove =", "toyMvoe =", "the nearest is `toyMove`"),
    ("toyName =", "toyFit =", "`toyFit` is given twice"),
    ("toyLogSize =", "toyLogSiz =", "the nearest is `toyLogSize`"),
    (
        "{ size = \"out\"",
        "{ size = \"uot\"",
        "the nearest is `out`",
    ),
    (
        "sized(toyLogSize)",
        "sized(toyLogSise)",
        "the nearest is `toyLogSize`",
    ),
    (
        "sized(toyLogSize)",
        "sized(toyReady)",
        "must take the same plain arguments",
    ),
    ("place =", "plaec =", "the nearest is `place`"),
    ("\"in\", safe", "\"in\", saef", "the nearest is `safe`"),
    (
        "\"in\", safe = true",
        "\"in\", safe = \"yes\"",
        "must be true or false",
    ),
    ("\"in\", safe = true", "\"in\"", "add `safe = true`"),
    ("\"in\", safe", "\"in\" safe", "this is not TOML"),
    ("\"in\"", "\u{201c}in\u{201d}", "this is not TOML"),
    (
        "place = \"in\"",
        "place = \"out\"",
        "cannot write through a pointer to const",
    ),
    (
        "place = \"in\", ",
        "",
        "`const toyPlace *place` in `toyMove` needs a role",
    ),
    (
        "\"out str(length)\"",
        "\"out\"",
        "does not say how much lies there",
    ),
    ("str(length)", "str(lenght)", "the nearest is `length`"),
    (
        "\"in slice(count)\"",
        "\"in slise(count)\"",
        "the nearest is `in slice(count)`",
    ),
    (
        "flags(toyTrait)",
        "flags(toyTraits)",
        "the nearest is `toyTrait`",
    ),
    (
        "enum(toyColour)",
        "enum(toyColor)",
        "the nearest is `toyColour`",
    ),
    (
        "pending = \"TOY_ERROR_BUSY\"",
        "pending = \"TOY_BUSY\"",
        "the nearest is `TOY_ERROR_BUSY`",
    ),
    (
        "pending = \"TOY_ERROR_BUSY\"",
        "safe = true",
        "cannot be `safe`: `box_` must be a live handle",
    ),
    (", why = \"it only looks\"", "", "needs a `why`"),
    ("why =", "whi =", "the nearest is `why`"),
    ("\"shut\"", "\"fn\"", "must be an identifier"),
    ("\"shut\"", "\"open\"", "another wrapper is called `open`"),
    ("Returns the", "Returns \\u202e the", "control character"),
    // Families, [roles] and [handle]
    ("toyScale{", "toyScael{", "the nearest is `toyScaleDouble`"),
    ("doc = \"Scales", "dog = \"Scales", "the nearest is `doc`"),
    ("\"scaling\"", "\"scalng\"", "the nearest is `scaling`"),
    ("factor =", "facter =", "the nearest is `factor`"),
    ("\"on-device\"", "\"str\"", "it needs a pointer to char"),
    ("destroy =", "destory =", "the nearest is `destroy`"),
    // [type], [unexported] and the rules for a success
    ("toyBox = {", "toyBocks = {", "the nearest is `toyBox`"),
    ("toyBox = {", "toyWheel = {", "`toyWheel` is no handle"),
    ("\"readers\"", "\"reader\"", "the nearest is `readers`"),
    ("threads =", "thread =", "the nearest is `threads`"),
    ("toyMove = \"W", "toyMvoe = \"W", "the nearest is `toyMove`"),
    (
        "read = ",
        "peek = \"toyPeak\", read = ",
        "the nearest is `toyPeek`",
    ),
    (
        "words = [\"2D\"]",
        "probe = \"TOY_ERROR_INVALID\"",
        "is not an `ask-driver` code",
    ),
    ("\"not-ready\"", "\"unknown\"", "make it `ask-driver`"),
    ("place = \"in\"", "place = \"handle\"", "it needs a handle"),
    (
        "\"fill(count)\"",
        "\"fill exact(count) nullable\"",
        "cannot be `nullable`",
    ),
    (
        "[handle.Crate]",
        "[handle.Crate]\nstalls = true\nsynchronizes = true",
        "keep one of them",
    ),
];

#[test]
fn one_mistake_gives_one_line_with_its_place_and_cause() {
    let toy = Toy::new();
    let mut wrong = Vec::new();
    for (from, to, expected) in CASES {
        toy.edit_table(&[(from, to)]);
        let place = place(from);
        let mistakes = toy.mistakes(None);
        if !matches!(&mistakes[..], [only] if only.starts_with(&place) && only.contains(expected)) {
            wrong.push((to, mistakes));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn one_run_reports_every_mistake_whatever_the_line_endings() {
    let toy = Toy::new();
    let edits = [
        ("{ prefix =", "{ prefx ="),
        ("\"not-ready\"", "not-ready"),
        ("toyPeek =", "toyPeak ="),
        ("pending = \"TOY_ERROR_BUSY\"", "safe = true"),
        ("\"in\", safe = true }", "\"in\", safe = true"),
        ("\"out str(length)\",", "\"out str(length),"),
        ("boxes =", "boxs ="),
    ];
    let table = edited(&TABLE, &edits);
    toy.write(TABLE_FILE, &table);
    let mistakes = toy.mistakes(None);
    assert_eq!(mistakes.len(), edits.len(), "{mistakes:#?}");
    for (mistake, (from, _)) in mistakes.iter().zip(edits) {
        assert!(mistake.starts_with(&place(from)), "{mistake}");
    }
    toy.write(
        TABLE_FILE,
        format!("\u{feff}{}", table.replace('\n', "\r\n")),
    );
    assert_eq!(toy.mistakes(None), mistakes);
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    let mut toy = Toy::new();
    let clean = toy.generate(None).unwrap().files;
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    toy.write(TABLE_FILE, saved(&TABLE));
    toy.pinned = vec![toy.toolkit(
        "13.0",
        &[(&crate::toy::HEADER, &saved(&crate::toy::HEADER))],
    )];
    assert_eq!(toy.generate(None).unwrap().files, clean);
}

#[test]
fn a_file_in_another_encoding_is_named_with_its_line() {
    let toy = Toy::new();
    let latin = edited(&TABLE, &[("Returns", "R\u{e9}turns")]);
    toy.write(
        TABLE_FILE,
        latin.chars().map(|c| c as u8).collect::<Vec<_>>(),
    );
    assert_eq!(
        toy.mistakes(None),
        [place("Returns") + "this is not UTF-8: save the file in that encoding"]
    );
}

#[test]
fn mistakes_in_the_shape_of_a_file_are_reported_once() {
    let toy = Toy::new();
    let (library, functions) = TABLE.split_once("[function]\n").unwrap();
    for (main, part, expected) in [
        (
            library,
            functions.to_owned(),
            "more.toml:1: `toyVersion` is in no section",
        ),
        (
            library,
            format!("[function\n{functions}"),
            "more.toml:1: this is not TOML",
        ),
        (
            library,
            "[function]\ntoyMove = {\n  place = in,\n  safe = true\n}\n".into(),
            "more.toml:3: this is not TOML",
        ),
        (
            &TABLE,
            "[function]\ntoyReady = {}\n".into(),
            "more.toml:2: `toyReady` is already at codegen/annotations/toy.toml",
        ),
    ] {
        toy.write(TABLE_FILE, main);
        toy.write("codegen/annotations/toy/more.toml", part);
        let mistakes = toy.mistakes(None);
        assert_eq!(mistakes.len(), 1, "{mistakes:#?}");
        assert_has(&mistakes[0], &[expected]);
    }
}

#[test]
fn a_mistake_in_one_library_is_not_repeated_in_those_that_use_it() {
    let toy = Toy::new();
    toy.write("13.0/kite.h", "#include <toy.h>\ntoyStatus kiteFly(toyAddress address);\ntoyStatus kiteVersion(int *a, int *b);");
    toy.write("headers/wrappers/kite.wrapper.h", "#include <kite.h>\n");
    toy.write(
        "codegen/annotations/kite.toml",
        edited(
            TABLE.split("[flags]").next().unwrap(),
            &[
                ("toy.h", "kite.h"),
                ("device_pointers = [\"toyAddress\"]", "uses = [\"toy\"]"),
                ("latch =", "# latch ="),
                ("toyVersion", "kiteVersion"),
            ],
        ) + "[function]\nkiteFly = {}\n",
    );
    toy.generate(None).unwrap();
    for edit in [
        ("status =", "statos ="),
        ("\"toyAddress\"", "\"toyAdress\""),
        ("[library]", "[library"),
    ] {
        toy.edit_table(&[edit]);
        assert_eq!(toy.mistakes(None).len(), 1, "{edit:?}");
    }
}
