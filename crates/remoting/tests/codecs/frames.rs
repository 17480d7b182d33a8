//! Frames, byte for byte.

use kerolox_remoting::{FRAME_BYTES_MAX, Format, Frame, FrameError, Language};

use crate::{BINARY, JSON, decode, encode, framed};

fn sample(format: Format) -> Frame {
    let mut frame = Frame { opaque: 7, flags: 2, format, ..Frame::new(105) };
    frame.fields.put("n", &12);
    frame.with_remark("hi").with_body("body")
}

fn decode_json(header: impl AsRef<[u8]>) -> Frame {
    decode(&framed(JSON, header.as_ref(), b"")).unwrap().unwrap()
}

#[test]
fn a_json_header_has_only_text_in_its_fields() {
    let header = concat!(
        r#"{"code":105,"language":"JAVA","version":479,"opaque":7,"flag":2,"#,
        r#""remark":"hi","extFields":{"n":"12"}}"#
    );
    assert_eq!(encode(&sample(Format::Json)), framed(JSON, header.as_bytes(), b"body"));
}

#[test]
fn the_binary_layout_is_upstreams() {
    let bytes = encode(&sample(Format::Binary));
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = "00000028 01 000020 0069 00 01df 00000007 00000002 00000002 6869 \
        00000009 0001 6e 00000002 3132 626f6479";
    assert_eq!(hex, expected.replace(' ', ""));
}

#[test]
fn a_code_too_large_for_the_binary_header_goes_as_json() {
    let pop = Frame { code: 200_050, ..sample(Format::Binary) };
    assert_eq!(decode(&encode(&pop)), Ok(Some(Frame { format: Format::Json, ..pop })));
}

#[test]
fn the_bare_values_of_the_cpp_client_read_as_text() {
    let frame = decode_json(concat!(
        r#"{"code":310,"extFields":{"b":"t","d":4,"e":-1,"g":1700000000000,"m":true,"n":null},"#,
        r#""flag":0,"language":"CPP","opaque":3,"remark":"","version":333}"#,
        "\n"
    ));
    assert_eq!((frame.language, frame.version), (Language::CPP, 333));
    assert_eq!(
        Vec::from_iter(frame.fields.iter()),
        [("b", "t"), ("d", "4"), ("e", "-1"), ("g", "1700000000000"), ("m", "true")]
    );
}

#[test]
fn nulls_unknown_keys_and_unknown_languages_are_taken() {
    let frame = decode_json(
        r#"{"code":1,"language":"ZIG","remark":null,"extFields":null,"serializeTypeCurrentRPC":"JSON"}"#,
    );
    assert_eq!(frame, Frame { code: 1, language: Language::OTHER, ..Frame::default() });
}

#[test]
fn text_in_another_encoding_is_replaced_and_costs_no_connection() {
    let json = decode_json(b"{\"code\":1,\"extFields\":{\"i\":\"caf\xe9\"}}");
    assert_eq!(json.fields.get("i"), Some("caf\u{fffd}"));

    let header = [&[0; 17][..], b"\0\0\0\x0b\0\x01i\0\0\0\x04caf\xe9"].concat();
    assert_eq!(decode(&framed(BINARY, &header, b"")).unwrap().unwrap().fields, json.fields);
}

#[test]
fn a_bad_prefix_is_refused_before_the_rest_arrives() {
    assert!(matches!(decode(b"GET / HTTP/1.1"), Err(FrameError::TooLarge(_))));
    assert!(matches!(decode(&[0xff; 4]), Err(FrameError::TooLarge(_))));
    assert_eq!(decode(&[0, 0, 0, 3]), Err(FrameError::HeaderLength));
    assert_eq!(decode(&[0, 0, 0, 9, 0, 0, 0, 6]), Err(FrameError::HeaderLength));
    assert_eq!(decode(&[0, 0, 0, 9, 2, 0, 0, 5]), Err(FrameError::Format(2)));
}

#[test]
fn a_malformed_header_is_refused() {
    let long_remark = [&[0; 13][..], &[0xff; 4]].concat();
    let nested = format!(r#"{{"code":1,"other":{}"#, "[".repeat(100_000));
    for (format, header) in [
        (JSON, &b""[..]),
        (JSON, b"{}"),
        (JSON, br#"{"code":1,"extFields":{"a":[]}}"#),
        (JSON, nested.as_bytes()),
        (BINARY, &[0; 20]),
        (BINARY, &long_remark),
    ] {
        let outcome = decode(&framed(format, header, b"body"));
        assert!(matches!(outcome, Err(FrameError::Header(_))), "{outcome:?}");
    }
}

#[test]
fn the_number_of_fields_is_bounded() {
    for format in [Format::Json, Format::Binary] {
        let mut frame = Frame { format, ..Frame::new(1) };
        (0..256).for_each(|number| frame.fields.put(&number.to_string(), &number));
        assert_eq!(decode(&encode(&frame)), Ok(Some(frame.clone())));
        frame.fields.push("one", "more");
        assert!(matches!(decode(&encode(&frame)), Err(FrameError::Header(_))));
    }
}

#[test]
fn the_size_limit_holds_from_both_sides() {
    let room = FRAME_BYTES_MAX - encode(&Frame::new(1)).len();
    let largest = Frame::new(1).with_body(vec![0; room]);
    assert!(decode(&encode(&largest)) == Ok(Some(largest)));

    let too_large = FrameError::TooLarge(FRAME_BYTES_MAX + 1);
    let mut out = b"earlier".to_vec();
    assert_eq!(Frame::new(1).with_body(vec![0; room + 1]).encode(&mut out), Err(too_large.clone()));
    assert_eq!(out, b"earlier");
    assert_eq!(decode(&(FRAME_BYTES_MAX as u32 - 3).to_be_bytes()), Err(too_large));
}
