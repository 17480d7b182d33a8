//! `kerolox user`, and the other commands under a policy.

use super::*;

const GUARDED: [&str; 2] = ["--authorization", "--init-user=root:secret"];
const ROOT: &str = "--user root --password secret";

#[tokio::test]
async fn a_user_is_made_on_every_broker_and_may_do_what_its_rules_say() {
    let server = Server::start(&GUARDED);
    let _other = server.with_broker_b(&GUARDED).await;
    let root = |words: &str| server.json(&format!("{words} {ROOT}"));
    server.fails("user list", "not signed");
    root("topic create orders");
    let made = root("user create shop");
    let shop = format!("--user shop --password {}", made["password"].as_str().unwrap());
    let send = format!("send orders a b c d e f g h i {shop}");
    server.fails(&send, "no permission to Pub on Topic:orders");
    server.fails(&format!("user create shop {ROOT}"), "exists");
    server.fails(&format!("user allow shop publish Topic:orders {ROOT}"), "publish");
    server.fails(&format!("user allow shpo pub Topic:orders {ROOT}"), "no user \"shpo\"");

    root("user allow shop pub,sub Topic:order* Group:billing --from 127.0.0.0/8");
    assert!(server.prints(&send).contains("broker-b"));
    server.fails(&format!("user allow shop all * {shop}"), "no permission");
    root("user deny shop pub Topic:orders");
    server.fails(&send, "no permission");
    root("user deny shop pub Topic:orders");
    server.fails(&format!("user deny shop sub Topic:orders {ROOT}"), "Deny Pub on Topic:orders");
    let rules = &root("user show shop")["rules"];
    assert_eq!(column(rules, "decision").matches("Deny").count(), 2, "{rules}");
    assert_eq!(column(&root("user list"), "rules"), "0 3");
    server.fails(&format!("user revoke shop Topic:orders {ROOT}"), "add --yes");
    root("user revoke shop topic:orders --yes");
    server.prints(&send);

    root("user update shop --enabled no");
    server.fails(&send, "unknown or disabled");
    root("user delete shop --yes");
    assert_eq!(column(&root("user list"), "user"), "root");
    assert_eq!(column(&root("status")["brokers"], "permission"), "read-write read-write");
    root("doctor");
}

#[test]
fn a_password_is_read_as_an_editor_saves_it() {
    let (server, file) = (Server::start(&GUARDED), tempfile::NamedTempFile::new().unwrap());
    let give = |verb: &str, text: &str| {
        std::fs::write(&file, text).unwrap();
        let words = format!("user {verb} admin --super yes --password-stdin {ROOT}");
        server.run_on(&words, file.reopen().unwrap().into())
    };
    assert_eq!(give("create", "\u{FEFF}口令 1\r\n").out, "created user admin\n");
    assert!(give("update", "two\nlines\n").err.contains("one line"));
    server.prints("user list --user admin --password 口令~1");
}

#[tokio::test]
async fn a_user_operates_what_is_its_own_behind_a_name_server_that_does_not_know_it() {
    let names = Server::start_as("nameserver", &GUARDED);
    let _broker = names.with_broker_b(&GUARDED).await;
    let password = names.json(&format!("user create team {ROOT}"))["password"].clone();
    names.prints(&format!(
        "user allow team all Topic:orders Group:billing Topic:%DLQ%billing {ROOT}"
    ));
    let team =
        |words: &str| format!("{words} --user team --password {}", password.as_str().unwrap());
    for words in [
        "topic create orders",
        "group create billing",
        "group update billing --retries 3",
        "group show billing",
        "group dead-letters billing",
        "group delete billing --yes",
        "topic delete orders --yes",
    ] {
        names.prints(&team(words));
    }
    assert_eq!(names.route("orders").await.code, 17);
    names.fails(&team("group show other"), "no permission");
    assert!(names.run(&team("status")).out.contains("refused"));
}
