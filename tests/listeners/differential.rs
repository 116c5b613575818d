//! Flask, Express and PHP read odd multipart bodies in different ways. Behind a gateway, each gets
//! only files that were scanned.

use super::*;

const BODIES: usize = 300;

/// A `Content-Type` and a body, each of whose choices is the usual one more often than not.
fn odd_body(random: &mut fastrand::Rng) -> (String, Vec<u8>) {
    let parts = random.usize(1..4);
    let mut pick = |choices: &[&'static str]| match random.u8(..5) {
        0 => choices[random.usize(..choices.len())],
        _ => choices[0],
    };
    let content_type = pick(&[
        "multipart/form-data; boundary=cut",
        "multipart/form-data; boundary=\"cut\"",
        "MULTIPART/FORM-DATA; BOUNDARY=cut",
        "multipart/form-data; boundary=cut; boundary=other",
        "multipart/form-data; boundary=other; boundary=cut",
        "multipart/form-data; xboundary=other; boundary=cut",
        "multipart/form-data; a=\"boundary=other;\"; boundary=cut",
        "multipart/form-data; boundary*=utf-8''other; boundary=cut",
        "multipart/form-data, boundary=cut",
    ]);
    let hidden = |start: &str, end: &str| {
        format!(
            "{start}Content-Disposition: form-data; name=\"hidden\"; filename=\"h\"\r\n\r\nunseen{end}"
        )
    };
    let stowaway = |kind: &str| match kind {
        "bare line feed" => hidden("\n--cut\r\n", ""),
        "longer boundary" => hidden("\r\n--cutx\r\n", ""),
        "bare line feeds" => hidden("\n--cut\n", "").replace('\r', ""),
        "other boundary" => hidden("\r\n--other\r\n", "\r\n--other--\r\n"),
        _ => String::new(),
    };
    let kinds = ["", "bare line feed", "longer boundary", "bare line feeds", "other boundary"];
    let mut body = stowaway(pick(&kinds));
    for number in 0..parts {
        let header = pick(&[
            "Content-Disposition: form-data",
            "content-disposition:form-data",
            "Content-Disposition: attachment",
            "Content-Disposition : form-data",
        ]);
        let name = pick(&[
            "name=\"f#\"",
            "name=f#",
            "name='f#'",
            "name=\"f#\\\"",
            "name=\"f#\\\"; filename=\\\"x\"",
            "name='f#; filename=x'",
        ]);
        let file_name = pick(&[
            "; filename=\"a.txt\"",
            "",
            "",
            "; filename=\"\"",
            "; FILENAME=a.txt",
            ";\r\n filename=\"a.txt\"",
            ";\r\nfilename=\"a.txt\"",
            "; filename =\"a.txt\"",
            " filename=\"a.txt\"",
            "; filename*=utf-8''%C3%A9.txt",
            "; filename*=nonsense",
            "; filename*0=\"a\"; filename*1=\".txt\"",
            "; filename=\"C:\\a\\\"",
            "\nContent-Disposition: form-data; name=\"g\"; filename=\"b\"",
        ]);
        let more = pick(&[
            "",
            "\r\nContent-Type: application/octet-stream",
            "\r\nContent-Type: text/plain; charset=utf-16le",
            "\r\nContent-Type: multipart/mixed; boundary=other",
            "\r\nContent-Transfer-Encoding: quoted-printable",
            "\r\nContent-Length: 3",
            "\n\nearly",
        ]);
        let (padding, name) = (pick(&["", " ", "\t"]), name.replace('#', &number.to_string()));
        let line_break = if body.is_empty() { "" } else { "\r\n" };
        body += &format!(
            "{line_break}--cut{padding}\r\n{header}; {name}{file_name}{more}\r\n\r\npart=20{number}"
        );
        body += &stowaway(pick(&kinds));
    }
    body += pick(&["\r\n--cut--\r\n", "\r\n--cut--", "\n--cut--\n", ""]);
    (content_type.to_owned(), (body + &stowaway(pick(&kinds))).into())
}

#[test]
fn each_application_gets_only_files_that_were_scanned() {
    let mut server = Server::prepare(&[]);
    let applications = ["app.py", "app.cjs", "app.php"].map(|file| {
        let application = Program::application(file, server.dir.path());
        let gateway = add_gateway(&mut server, &file[4..], &application.url());
        (file, plain_client(application.port), plain_client(gateway), application)
    });
    server.launch();
    let account = default_account(&server).0;
    let (mut random, mut disputed, mut delivered) = (fastrand::Rng::with_seed(26), 0, 0);
    for _ in 0..BODIES {
        let (content_type, body) = odd_body(&mut random);
        // The hashes of the files that an application found, and of those that it was told of.
        let send = |client: &Client| {
            let client = client.with_header("content-type", &content_type);
            let reply = client
                .try_send("POST", "/upload", &body)
                .ok()
                .filter(|reply| reply.status == 200)?
                .json();
            let found = reply["files"].as_array()?.iter().map(|file| text(&file["hash"]));
            let ids = reply["scans"].as_str().into_iter().flat_map(|ids| ids.split(", "));
            let scanned = ids.map(|id| text(&account.finished(id)["file_hash"]));
            Some((Vec::from_iter(found), Vec::from_iter(scanned)))
        };
        let unguarded =
            Vec::from_iter(applications.iter().filter_map(|(_, direct, ..)| send(direct)));
        disputed += usize::from(unguarded.iter().any(|found| *found != unguarded[0]));
        for (file, _, gateway, _) in &applications {
            let (found, scanned) = send(gateway).unwrap_or_default();
            let shown = String::from_utf8_lossy(&body);
            assert!(
                found.iter().all(|hash| scanned.contains(hash)),
                "{file} got more from {content_type}\n{shown}"
            );
            delivered += found.len();
        }
    }
    assert!(
        disputed > BODIES / 4 && delivered > BODIES,
        "{disputed} disputed, {delivered} delivered"
    );
}
