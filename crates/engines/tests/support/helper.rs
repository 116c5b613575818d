//! The processes that this crate's tests need. Without arguments it is a decoder. Given a data
//! folder and a `[virus]` section, it hosts a virus engine that a test can kill, or run as another
//! user: it answers each line of input with the engine's status and its verdict on that line.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cordon_engines::{
    Budget, Caller, Decoders, Engine, EngineContext, Input, MemoryBudget, VirusEngine,
    WorkerCommand,
};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data_dir, settings] = &arguments[..] else { return Ok(cordon_engines::run_worker()) };
    let (data_dir, budget) = (PathBuf::from(data_dir), Budget::default());
    let command = WorkerCommand { program: std::env::current_exe()?, args: Vec::new() };
    let decoders = Arc::new(Decoders::new(command, data_dir.join("decoding"), budget.clone()));
    let context = EngineContext {
        proxy: None,
        data_dir,
        decoders,
        budget,
        max_upload_bytes: 1 << 30,
        memory: MemoryBudget::new(0),
        workers: 2,
    };
    let engine = VirusEngine::start(&toml::from_str(settings)?, &context)?;
    for line in std::io::stdin().lines() {
        let result = engine.scan(
            Input::Bytes(line?.as_bytes()),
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
