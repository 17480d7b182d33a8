//! `plain_acl.yml`, as people save it.

use kerolox_broker::access::Resource::{Cluster, Group, Topic};
use kerolox_broker::access::{Accounts, Actions, Checks, Denied, Guard};

const FILE: &str = "\
# 全局白名单
globalWhiteRemoteAddresses:
  - 127.1.1.*

accounts:
  - accessKey: shop
    secretKey: 0123e5   # 密码
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: SUB
    defaultGroupPerm: DENY
    topicPerms:
      - orders=PUB|SUB
      - inbox=PUB
      - salaries=DENY
    groupPerms:
      - billing=SUB

  - accessKey: operator
    secretKey: 'a: b'
    whiteRemoteAddress: 127.2.2.{1,2}
    admin: true
dataVersion:
  - counter: 3
    timestamp: 1700000000000
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Accounts, String> {
    Accounts::default().with_file(bytes.as_ref()).map_err(|cause| cause.to_string())
}

/// Checks all that [`FILE`] says.
fn check(accounts: Accounts) {
    let guard = Guard::new(Checks::Policy, "c", []).unwrap();
    guard.set_accounts(accounts);
    let log_in = |given, address: &str| guard.log_in(given, address.parse().unwrap());
    let shop = log_in(Some(("shop", "0123e5")), "127.0.0.1").unwrap();
    let rights = |resource| {
        [Actions::PUB, Actions::SUB, Actions::DELETE].map(|each| shop.may(each, resource).is_ok())
    };
    assert_eq!(rights(Topic("orders")), [true, true, false]);
    assert_eq!(rights(Topic("inbox")), [true, false, false], "an entry hides the default");
    assert_eq!(rights(Topic("other")), [false, true, false]);
    assert_eq!(rights(Topic("RMQ_SYS_TRACE_TOPIC")), [true, true, false]);
    assert_eq!(rights(Group("billing")), [false, true, false]);
    assert_eq!(rights(Topic("%RETRY%billing")), [false, true, false]);
    for closed in [Topic("salaries"), Group("other"), Topic("%RETRY%other"), Cluster] {
        assert_eq!(rights(closed), [false; 3], "{closed:?}");
    }

    assert!(log_in(Some(("operator", "a: b")), "127.0.0.1").unwrap().is_super());
    assert!(log_in(None, "::ffff:127.1.1.9").unwrap().is_super());
    assert!(log_in(Some(("operator", "")), "127.2.2.2").unwrap().is_super());
    assert_eq!(log_in(None, "127.2.2.2").unwrap_err(), Denied::Anonymous);
    assert!(log_in(Some(("operator", "")), "127.2.2.3").is_err());
    assert!(log_in(Some(("shop", "")), "127.2.2.2").is_err());
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let windows = FILE.replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{FEFF}{windows}").encode_utf16().flat_map(unit))
    };
    let sloppy = FILE
        .replace("accessKey: shop", "AccessKey :  shop")
        .replace("orders=PUB|SUB", "\"orders = sub | pub\"")
        .replace("inbox=PUB", "inbox＝PUB")
        .replace("true", "True")
        .replace('\n', "  \n\n");
    let variants = [
        FILE.into(),
        windows.clone().into_bytes(),
        format!("\u{FEFF}{windows}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        encoding_rs::GBK.encode(&windows).0.into_owned(),
        format!("---\n{sloppy}").into_bytes(),
    ];
    variants.into_iter().for_each(|bytes: Vec<u8>| check(read(bytes).unwrap()));
    assert_eq!(read("# nothing yet\n").unwrap().users().len(), 0);
}

#[test]
fn a_mistake_is_named_with_its_line_and_no_password() {
    let mistakes = [
        ("secretKey: 0123e5", "secretKey：0123e5", "line 7: '：' is a wide character"),
        ("    secretKey: 0123e5", "\u{3000}\u{3000}secretKey: 0123e5", "line 7: '\\u{3000}'"),
        ("secretKey: 0123e5", "secretKey:0123e5", "this is not YAML"),
        ("    secretKey: 0123e5", "\tsecretKey: 0123e5", "this is not YAML"),
        ("secretKey: 0123e5", "  secretKey 0123e5", "lacks its accessKey or its secretKey"),
        ("secretKey: 0123e5", "0123e5: secretKey", "line 7: the key is unknown"),
        ("secretKey: 0123e5", "secretKey: [0123e5]", "line 7: a single value"),
        ("secretKey: 0123e5", "secretKey: ''", "line 7: the password is blank"),
        ("admin: false", "admin: 0123e5", "line 9: admin is neither"),
        ("admin: false", "admin: false\n    admin: true", "line 10: admin is given twice"),
        ("inbox=PUB", "inbox=PUBLISH", "line 14: the permission is unknown"),
        ("salaries=DENY", "salar*=DENY", "line 15: this is not NAME=PERMISSION"),
        ("127.1.1.*", "127.*.1.1", "line 3: this is not a range"),
        ("operator", "shop", "line 19: account \"shop\" is given twice"),
        ("dataVersion:", "---\ndataVersion:", "a second document"),
    ];
    for (right, wrong, words) in mistakes {
        let complaint = read(FILE.replace(right, wrong)).unwrap_err();
        assert!(complaint.contains(words) && !complaint.contains("0123e5"), "{wrong}: {complaint}");
    }
    let complaint = read(encoding_rs::GBK.encode(&FILE.replace("0123e5", "口令")).0).unwrap_err();
    assert!(complaint.starts_with("line 7: a value is not in UTF-8"), "{complaint}");
}

#[test]
fn aliases_work_and_cannot_make_a_small_file_huge() {
    let shared = "accounts:\n- {accessKey: a, secretKey: x, topicPerms: &both [t=PUB]}\n\
                  - {accessKey: b, secretKey: y, topicPerms: *both}\n";
    let accounts = read(shared).unwrap();
    assert!(accounts.users().map(|user| user.policy.rules().len()).eq([2, 2]));

    let doubling: String = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let repeated = format!("- &long {}\n{}", "x".repeat(100_000), "- *long\n".repeat(1000));
    for huge in [format!("- &a0 x\n{doubling}"), repeated, "- ".repeat(100_000)] {
        assert!(read(huge).unwrap_err().contains("trim it"));
    }
}
