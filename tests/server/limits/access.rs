//! The limits of users, rules and ACL files, from both sides.

use kerolox_remoting::signature::Signer;

use super::*;

const GUARDED: [&str; 3] = ["--authorization", "--init-user=root:secret", "--flush=async"];

/// The server's own client is trusted by its address, and does not sign.
async fn start(acl_file: &str) -> (Capped, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, acl_file).unwrap();
    let flag = format!("--acl-file={}", file.path().display());
    (Capped::start(USUAL, &[&GUARDED[..], &[&flag]].concat()).await, file)
}

const TRUSTING: &str = "globalWhiteRemoteAddresses: [127.0.0.1]\n";

fn as_root(mut request: Frame) -> Frame {
    Signer::new("root", "secret").sign(&mut request);
    request
}

fn create_user(name: &str, password: &str) -> Frame {
    as_root(request(3001, &[("username", name)]).with_json(&json!({"password": password})))
}

#[tokio::test]
async fn users_their_names_passwords_and_ranges() {
    let (server, _file) = start(TRUSTING).await;
    server.holds(255, "1 to 255 bytes", |size| create_user(&"u".repeat(size), "p")).await;
    server.holds(1024, "1 to 1024 bytes", |size| create_user("u", &"p".repeat(size))).await;
    let with_ranges = |count| {
        let ranges = vec!["127.0.0.1"; count];
        let rule =
            json!({"resource": "*", "actions": ["All"], "decision": "Allow", "sourceIps": ranges});
        let acl = json!({"policies": [{"entries": [rule]}]});
        as_root(request(3006, &[("subject", "User:u")]).with_json(&acl))
    };
    server.holds(256, "at most 256 ranges", with_ranges).await;

    all_ok(&server.client, (3..10_000).map(|number| create_user(&number.to_string(), "p"))).await;
    server.client.refused(create_user("more", "p"), 1, "limit of 10000 users").await;
    server.carries_on().await;
}

#[tokio::test]
async fn the_accounts_and_the_size_of_an_acl_file() {
    let with_accounts = |count| {
        let accounts =
            (0..count).map(|number| format!("- {{accessKey: u{number}, secretKey: p}}\n"));
        format!("{TRUSTING}accounts:\n{}", String::from_iter(accounts))
    };
    let padded = |text: String, size: usize| format!("{text}{}", "#".repeat(size - text.len()));
    let (server, file) = start(&padded(with_accounts(10_000), 16 * MIB)).await;
    for (text, words) in [
        (with_accounts(10_001), "over 10000 accounts"),
        (padded(with_accounts(1), 16 * MIB + 1), "over 16 MiB"),
    ] {
        fs::write(&file, text).unwrap();
        until("the file is refused", async || server.log().contains(words)).await;
    }
    server.carries_on().await;
}
