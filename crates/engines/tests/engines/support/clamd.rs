//! External clamds: a real one, and a fake that misbehaves on demand.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use cordon_engines::VirusSettings;
use rustix::process::Pid;

use super::{Site, files, repository_file, wait_until};

pub const ALERTS: &str = "AlertEncrypted yes\nAlertExceedsMax yes\n";

/// The clamd.conf that the manual recommends.
pub fn documented_config() -> String {
    let manual = std::fs::read_to_string(repository_file("docs/engines.md")).unwrap();
    manual.split_once("```conf\n").unwrap().1.split_once("```").unwrap().0.into()
}

pub fn pool_of(addresses: &[String]) -> VirusSettings {
    VirusSettings { clamd: addresses.to_vec(), ..VirusSettings::default() }
}

/// Finds EICAR and `files::marked`.
pub struct RealClamd {
    pub site: Site,
    child: Option<Child>,
}

impl RealClamd {
    pub fn start(config: &str) -> Self {
        let mut clamd = Self { site: Site::new(), child: None };
        clamd.site.add_signatures("marked.hsb", files::hash_signature(&files::marked()));
        clamd.site.add_signatures("eicar.ndb", files::body_signature("Eicar", &files::eicar()));
        clamd.restart(config);
        clamd
    }

    pub fn restart(&mut self, config: &str) {
        self.kill();
        let (socket, temp_dir, database_dir) =
            (self.site.path("socket"), self.site.temp_dir(), self.site.database_dir());
        let config = format!(
            "Foreground yes\nLocalSocket {}\nTemporaryDirectory {}\nDatabaseDirectory {}\n{config}",
            socket.display(),
            temp_dir.display(),
            database_dir.display()
        );
        let search_path = format!("{}:/usr/sbin:/usr/local/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new("clamd");
        command
            .env("PATH", search_path)
            .arg("-c")
            .arg(self.site.write("clamd.conf", config))
            .stdout(Stdio::null());
        self.child = Some(command.spawn().unwrap());
        wait_until("clamd to listen", || UnixStream::connect(&socket).is_ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    pub fn address(&self) -> String {
        format!("unix:{}", self.site.path("socket").display())
    }
}

impl Drop for RealClamd {
    fn drop(&mut self) {
        self.kill();
    }
}

pub enum Request {
    Ping,
    /// A stream that is not one of the engine's probes.
    Scan(Vec<u8>),
}

/// Serves TCP on loopback, passes the probes, and otherwise sends what `answer` gives.
pub fn fake_clamd(answer: impl Fn(Request) -> Vec<u8> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("tcp:{}", listener.local_addr().unwrap());
    let answer = Arc::new(answer);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || serve(&stream, &*answer));
        }
    });
    address
}

fn serve(mut stream: &TcpStream, answer: &dyn Fn(Request) -> Vec<u8>) -> std::io::Result<()> {
    let (mut reader, mut command) = (BufReader::new(stream), Vec::new());
    reader.read_until(0, &mut command)?;
    let reply = match &command[..] {
        b"zPING\0" => answer(Request::Ping),
        b"zVERSION\0" => b"COMMAND UNAVAILABLE\0".to_vec(),
        _ => match read_chunks(&mut reader)? {
            probe if probe.starts_with(b"PK") => {
                b"stream: Heuristics.Encrypted.Zip FOUND\0".to_vec()
            }
            probe if probe.starts_with(b"probe\0") => b"stream: OK\0".to_vec(),
            content => answer(Request::Scan(content)),
        },
    };
    stream.write_all(&reply)
}

fn read_chunks(reader: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let (mut content, mut length) = (Vec::new(), [0; 4]);
    loop {
        reader.read_exact(&mut length)?;
        if reader.take(u32::from_be_bytes(length).into()).read_to_end(&mut content)? == 0 {
            return Ok(content);
        }
    }
}
