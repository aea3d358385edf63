//! What users get to read: the numbers in a refusal, an undefined symbol, and a kernel's output.

use cuda_safe::{
    Error, Event, Graph, Module,
    compile::{Compiler, Target},
    owned::{Pool, Rectangle},
};
use cuda_tests::{
    Scenario,
    owned::{Kernels, Outcome, Rig, assert_invalid},
    owned_scenarios,
};

fn refusals_show_their_numbers(rig: &Rig) -> Outcome {
    let (stream, kernels) = (rig.stream()?, Kernels::load(rig.device)?);
    let (short, mut long) = (stream.zeros::<u8>(37)?, stream.zeros::<u8>(53)?);
    assert_invalid(stream.copy(&short, &mut long), "37 and 53 elements");
    assert_invalid(stream.copy(&[0; 11], &mut long), "11 and 53 elements");
    assert_invalid(stream.copy(&short, &mut [0; 11]), "37 and 11 elements");

    assert_invalid(short.slice(5..41), "5..41 of 37 elements");
    assert_invalid(long.slice_mut(59..), "59..53 of 53 elements");
    assert_invalid(long.view_mut().split_at(61), "61 of 53 elements");
    assert_invalid(short.view().cast::<u32>(), "37 bytes, in elements of 4");
    let odd = short.slice(1..9)?;
    let words = format!("{:p} is no multiple of 8", odd.as_ptr());
    assert_invalid(odd.cast::<u64>(), &words);

    let shape = |source_pitch| Rectangle {
        width: 7,
        height: 5,
        source_pitch,
        destination_pitch: 7,
    };
    for pitch in [6, 9] {
        let words = format!("5 rows of 7, {pitch} apart, in 37 elements");
        assert_invalid(stream.copy_2d(&short, &mut long, shape(pitch)), &words);
    }

    let module = &kernels.module;
    assert_invalid(
        module.function::<(*mut u32, u16)>("increment"),
        "parameter 1 (from 0) of increment has 4 bytes, and the tuple's has 2",
    );
    assert_invalid(
        module.function::<(*mut u32,)>("increment"),
        "increment has 2, and the tuple has 1",
    );
    assert_invalid(
        module.function::<(*mut u32, u32, u32)>("increment"),
        "increment has 2, and the tuple has 3",
    );
    Ok(())
}

fn a_refusal_for_the_wrong_device_names_both(rig: &Rig) -> Outcome {
    let (ours, theirs) = (rig.stream()?, cuda_safe::Stream::new(rig.other)?);
    let (mut buffer, kernels) = (ours.zeros::<u32>(4)?, Kernels::load(rig.device)?);
    let graph = Graph::capture(rig.device, |it| it.fill(&mut buffer, 1))?;
    let pool = Pool::new(rig.device, 0)?;
    let results = [
        theirs.fill(&mut buffer, 1),
        theirs.download(&buffer).map(drop),
        kernels.run(&theirs, "count"),
        graph.launch(&theirs),
        theirs.record(&Event::new(rig.device)?),
        theirs.zeros_in::<u8>(1, pool).map(drop),
        buffer.set_deallocation_stream(&theirs),
    ];
    let names = [rig.device, rig.other].map(|it| format!("{it:?}"));
    let mut vague = results.map(|it| it.unwrap_err().to_string()).to_vec();
    vague.retain(|text| !names.iter().all(|name| text.contains(name)));
    assert!(vague.is_empty(), "{vague:#?}");
    Ok(())
}

fn an_unlinked_cubin_names_its_undefined_symbol(rig: &Rig) -> Outcome {
    let compiler = Compiler::new(Target::for_device(rig.device)?).relocatable();
    for (declaration, value) in [
        ("__device__ int left_out(int)", "left_out(*x)"),
        ("__device__ int left_out", "left_out"),
    ] {
        let text = format!(
            "extern \"C\" {declaration}; extern \"C\" __global__ void apply(int* x) {{ *x = {value}; }}"
        );
        let loaded = Module::load(rig.device, compiler.compile(text.as_str())?);
        let found = (loaded.map_err(Error::from)).and_then(|it| it.untyped_function("apply"));
        let message = found.expect_err("the kernel cannot run").to_string();
        assert!(message.contains("left_out"), "{message}");
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn a_kernels_output_has_appeared_when_an_await_returns(rig: &Rig) -> Outcome {
    use cuda_tests::owned::awaiting::{Asleep, Gate, block_on};
    use std::os::fd::AsRawFd;

    let text = r#"extern "C" __global__ void say(int n) { printf("line %d\n", n); }"#;
    let image = Compiler::new(Target::for_device(rig.device)?).compile(text)?;
    let say = Module::load(rig.device, image)?.function::<(i32,)>("say")?;
    let (stream, event) = (rig.stream()?, Event::new(rig.device)?);
    let file = tempfile::NamedTempFile::new()?;
    // SAFETY: both descriptors are open, and the scenario has its process to itself.
    assert!(unsafe { libc::dup2(file.as_raw_fd(), libc::STDOUT_FILENO) } >= 0);
    for line in 0..8 {
        // A future that goes to sleep is answered by the watcher, and the others may ask themselves.
        let gate = (line >= 4).then(|| Gate::on(&stream)).transpose()?;
        // SAFETY: the kernel touches no memory.
        unsafe { say.launch(&stream, cuda_safe::LaunchConfig::new(1, 1), (line,)) }?;
        let future = match line % 2 {
            0 => stream.completion(),
            _ => stream.record(&event).map(|()| event.completion())?,
        };
        match gate {
            None => block_on(future)?,
            Some(gate) => {
                let asleep = Asleep::new(future);
                drop(gate);
                asleep.resume()?;
            }
        }
        // SAFETY: null stands for all of C's streams, through which the driver prints.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let output = std::fs::read_to_string(&file)?;
        assert!(output.ends_with(&format!("line {line}\n")), "{output:?}");
    }
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    [
        owned_scenarios![
            anywhere checked: refusals_show_their_numbers;
            mock checked: a_refusal_for_the_wrong_device_names_both;
            gpu checked: an_unlinked_cubin_names_its_undefined_symbol;
        ],
        #[cfg(target_os = "linux")]
        owned_scenarios![gpu checked: a_kernels_output_has_appeared_when_an_await_returns],
    ]
    .concat()
}
