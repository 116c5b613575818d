//! The processes that this crate's tests need. Without arguments it is a decoder. Given a data
//! folder and a `[virus]` section, it hosts a virus engine that a test can kill, or run as another
//! user: it answers each line of input with the engine's status and its verdict on that line.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cordon_engines::{
    Caller, CheckRunner, Decoders, Engine, EngineContext, MemoryBudget, Source, VirusEngine,
    WalkLimits, WorkerCommand,
};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data_dir, settings] = &arguments[..] else { return Ok(cordon_engines::run_worker()) };
    let data_dir = PathBuf::from(data_dir);
    let command = WorkerCommand { program: std::env::current_exe()?, args: Vec::new() };
    let decoders =
        Arc::new(Decoders::new(command, data_dir.join("decoding"), WalkLimits::default()));
    let context = EngineContext {
        proxy: None,
        data_dir,
        decoders,
        max_upload_bytes: 1 << 30,
        memory: MemoryBudget::new(0),
    };
    let engine = VirusEngine::start(&toml::from_str(settings)?, &context, 2)?;
    let runner = CheckRunner::new(engine.clone(), &context);
    for line in std::io::stdin().lines() {
        let result = runner.run(
            Source::Bytes(line?.as_bytes()),
            &Default::default(),
            Caller {
                account: 1,
                memory: &context.memory.reservation(),
                cancel: &AtomicBool::new(false),
            },
        );
        println!("{:?} {result:?}", engine.status());
    }
    Ok(ExitCode::SUCCESS)
}
