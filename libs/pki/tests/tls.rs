//! Handshakes between this crate's clients and servers, in memory.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use keelson_pki::{Authority, ClientAuth, Identity, Issued, KeyPair, Pem, Protocol, ServerTls, Subject, client_config};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};

#[derive(Debug)]
enum Outcome {
    Refused,
    Anonymous,
    Known(Identity),
}

fn trust(authority: &Authority) -> Pem {
    Pem::Data(authority.certificate_pem().into())
}

fn serving(authority: &Authority) -> Issued {
    authority.issue(&Subject::server("server", ["192.0.2.1"])).unwrap()
}

fn client(authority: &Authority, credential: Option<Issued>) -> Arc<ClientConfig> {
    client_config(trust(authority), credential.map(Into::into), Protocol::Http2).unwrap()
}

fn connect(client: &Arc<ClientConfig>, host: &'static str, server: &ServerTls) -> Outcome {
    let mut client = Connection::from(ClientConnection::new(client.clone(), host.try_into().unwrap()).unwrap());
    let mut session = Connection::from(ServerConnection::new(server.config()).unwrap());
    let pass = |from: &mut Connection, to: &mut Connection| {
        let mut bytes = Vec::new();
        from.write_tls(&mut bytes).unwrap();
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            to.read_tls(&mut rest).unwrap();
        }
        to.process_new_packets().is_ok()
    };
    while session.is_handshaking() {
        if !(pass(&mut client, &mut session) && pass(&mut session, &mut client)) {
            return Outcome::Refused;
        }
    }
    server.identify(session.peer_certificates().unwrap_or_default()).map_or(Outcome::Anonymous, Outcome::Known)
}

#[test]
fn every_key_is_p256() {
    let authority = Authority::generate("ca").unwrap();
    for pem in [keelson_pki::generate_key().unwrap(), authority.key_pem(), serving(&authority).key] {
        assert_eq!(rcgen::KeyPair::from_pem(&pem).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}

#[test]
fn only_a_good_client_certificate_gives_an_identity() {
    let (ours, theirs) = (Authority::generate("ca").unwrap(), Authority::generate("ca").unwrap());
    let ada = Subject::client("ada").in_group("system:masters");
    let expired = ours.issue(&ada.clone().valid_for(Duration::ZERO)).unwrap();
    std::thread::sleep(Duration::from_millis(1100));
    let bad = [None, Some(theirs.issue(&ada).unwrap()), Some(expired), Some(serving(&ours))];

    for auth in [ClientAuth::Required, ClientAuth::Optional] {
        let server = ServerTls::new(serving(&ours).into(), trust(&ours), auth).unwrap();
        let outcome = connect(&client(&ours, Some(ours.issue(&ada).unwrap())), "192.0.2.1", &server);
        assert!(matches!(outcome, Outcome::Known(who) if who.name == "ada" && who.groups == ["system:masters"]));
        for (case, credential) in bad.iter().enumerate() {
            match (auth, connect(&client(&ours, credential.clone()), "192.0.2.1", &server)) {
                (ClientAuth::Required, Outcome::Refused) | (ClientAuth::Optional, Outcome::Anonymous) => {}
                wrong => panic!("case {case}: {wrong:?}"),
            }
        }
    }
}

#[test]
fn a_client_checks_the_servers_authority_and_name() {
    let (ours, theirs) = (Authority::generate("ca").unwrap(), Authority::generate("ca").unwrap());
    let server = ServerTls::new(serving(&ours).into(), trust(&ours), ClientAuth::Optional).unwrap();
    assert!(matches!(connect(&client(&theirs, None), "192.0.2.1", &server), Outcome::Refused));
    assert!(matches!(connect(&client(&ours, None), "192.0.2.2", &server), Outcome::Refused));
}

#[test]
fn replaced_files_are_picked_up_once_they_fit_together() {
    let (old, new) = (Authority::generate("old").unwrap(), Authority::generate("new").unwrap());
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key, clients, draft] = ["crt", "key", "ca", "draft"].map(|name| folder.path().join(name));
    let replace = |path, text: &str| fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).unwrap();
    let (first, second) = (serving(&old), serving(&new));
    replace(&certificate, &first.certificate);
    replace(&key, &first.key);
    replace(&clients, old.certificate_pem());
    let server = ServerTls::new(KeyPair::files(&certificate, &key), Pem::file(&clients), ClientAuth::Required).unwrap();
    let [old_client, new_client] = [&old, &new].map(|ca| client(ca, Some(ca.issue(&Subject::client("ada")).unwrap())));
    let works = |client| matches!(connect(client, "192.0.2.1", &server), Outcome::Known(_));

    replace(&certificate, &second.certificate);
    assert!(works(&old_client), "a certificate without its key must not be used");
    replace(&key, &second.key);
    assert!(!works(&old_client) && !works(&new_client));
    // As an editor on Windows would save it.
    replace(&clients, &format!("\u{feff}{}\n# the end\n", new.certificate_pem()).replace('\n', "\r\n"));
    assert!(works(&new_client));
}

#[test]
fn errors_name_the_file_and_never_quote_a_key() {
    let authority = Authority::generate("ca").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [certificate, other_key, absent] = ["a.crt", "b.key", "absent"].map(|name| folder.path().join(name));
    fs::write(&certificate, serving(&authority).certificate).unwrap();
    fs::write(&other_key, keelson_pki::generate_key().unwrap()).unwrap();
    for (pair, expected) in [
        ((&absent, &other_key), "absent: No such file"),
        ((&other_key, &other_key), "b.key: holds no PEM certificate"),
        ((&certificate, &certificate), "a.crt: holds no unencrypted PEM private key"),
        ((&certificate, &other_key), "b.key: cannot be used with"),
    ] {
        let error =
            ServerTls::new(KeyPair::files(pair.0, pair.1), trust(&authority), ClientAuth::Required).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert_eq!(format!("{:?}", Pem::Data(authority.key_pem().into())), "inline PEM data");
}
