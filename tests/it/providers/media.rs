//! Attachments that are large, many, mislabelled or text.

use std::io::Cursor;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use image::{ImageFormat, RgbImage};

use super::*;

const AGENT: &str = "agents: {a: {model: 'p:m'}}";

fn encoded(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn attached(mime_type: &str, bytes: &[u8]) -> Value {
    json!({ "type": "file", "mime_type": mime_type, "base64": BASE64_STANDARD.encode(bytes), "filename": "a" })
}

async fn send(rig: &Rig, thread: &str, content: Value) -> Value {
    rig.wait(thread, json!({ "assistant_id": "a", "input": { "messages": [{ "role": "user", "content": content }] } }))
        .await
}

#[tokio::test]
async fn an_image_is_sent_as_what_it_is_and_scaled_down_if_it_must_be() {
    let provider = Provider::start(|_| claude_says("seen")).await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", AGENT)).await;
    let (small, long) = (RgbImage::new(40, 30), encoded(&RgbImage::new(8192, 16), ImageFormat::Png));
    let padded = |megabytes: usize| [encoded(&small, ImageFormat::Png), vec![0; megabytes * 1_000_000]].concat();
    for (file, mime_type, size, is_unchanged) in [
        (encoded(&small, ImageFormat::Jpeg), "image/jpeg", (40, 30), true),
        (padded(5), "image/png", (40, 30), true),
        (padded(8), "image/jpeg", (40, 30), false),
        (long, "image/jpeg", (2048, 4), false),
    ] {
        let block = attached("image/png", &file);
        assert!(send(&rig, &rig.thread().await, json!([block])).await["messages"][0]["content"][0] == block);
        let source = &provider.bodies().pop().unwrap()["messages"][0]["content"][0]["source"];
        let sent = BASE64_STANDARD.decode(text(&source["data"])).unwrap();
        let shown = image::load_from_memory(&sent).unwrap().into_rgb8().dimensions();
        assert_eq!((&*text(&source["media_type"]), shown, sent == file), (mime_type, size, is_unchanged));
    }
}

#[tokio::test]
async fn what_was_transparent_is_white_once_scaled() {
    let provider = Provider::start(|_| claude_says("seen")).await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", AGENT)).await;
    let mut clear = Cursor::new(Vec::new());
    image::RgbaImage::new(8192, 16).write_to(&mut clear, ImageFormat::Png).unwrap();
    send(&rig, &rig.thread().await, json!([attached("image/png", clear.get_ref())])).await;
    let sent = BASE64_STANDARD.decode(text(&provider.bodies()[0]["messages"][0]["content"][0]["source"]["data"]));
    assert_eq!(image::load_from_memory(&sent.unwrap()).unwrap().into_rgb8().get_pixel(0, 0).0, [255; 3]);
}

#[tokio::test]
async fn a_text_file_is_read_as_text() {
    let provider = Provider::start(|_| chat_says(json!({ "content": "read" }))).await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("openai-chat", AGENT)).await;
    let utf16: Vec<_> = "\u{feff}café,3".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (block, wanted) in [
        (attached("text/csv", "café,3".as_bytes()), "<file name=\"a\">\ncafé,3\n</file>"),
        (attached("text/csv", &utf16), "\ncafé,3\n</file>"),
        (attached("text/csv", b"caf\xe9,3"), "caf\u{fffd},3\n[The file is not UTF-8"),
        (attached("application/ld+json", b"{}"), "\n{}\n"),
        (attached("text/plain", &[b'x'; 300_000]), "x\n[The file is cut here"),
        (json!({ "type": "text-plain", "text": "plain", "mime_type": "text/plain" }), "\nplain\n"),
        (
            json!({ "type": "document", "source": { "type": "text", "media_type": "text/plain", "data": "own" } }),
            "\nown\n",
        ),
        (
            json!({ "type": "file", "mime_type": "application/vnd.ms-excel", "base64": "YSxi", "filename": "Q3.CSV" }),
            "\na,b\n",
        ),
        (attached("text/csv", b"BMI,age,height,weight\n22,40,180,71"), "\nBMI,age,"),
        (json!({ "type": "file", "mime_type": "text/plain", "base64": "YSxi\r\nLGM" }), "\na,b,c\n"),
        (json!({ "type": "file", "mime_type": "text/plain", "base64": "a,b,c" }), "is not valid base64"),
        (attached("text/csv", b"PK\x03\x04\x14\0\0\0"), "is left out"),
        (attached("application/zip", b"PK"), "is left out"),
    ] {
        send(&rig, &rig.thread().await, json!([block])).await;
        let sent = provider.bodies().pop().unwrap()["messages"].as_array().unwrap().last().unwrap()["content"].clone();
        assert!(text(&sent).contains(wanted), "{wanted}");
    }
}

#[tokio::test]
async fn old_images_make_way_for_a_new_one_and_one_that_is_too_large_blocks_no_later_turn() {
    let provider = Provider::start(|body| match body.matches("data:image").count() {
        _ if body.len() > 100_000 => refuses(StatusCode::PAYLOAD_TOO_LARGE, "too large"),
        3.. => refuses(StatusCode::BAD_REQUEST, "too many images"),
        _ => chat_says(json!({ "content": "seen" })),
    })
    .await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("openai-chat", AGENT)).await;
    let thread = rig.thread().await;
    for name in ["first", "second", "third", "fourth"] {
        let block = attached("image/png", name.as_bytes());
        assert_eq!(answer(&send(&rig, &thread, json!([block])).await), "seen");
        assert!(provider.seen().pop().unwrap().body.contains(&text(&block["base64"])), "{name}");
    }
    assert_eq!(answer(&send(&rig, &thread, json!([attached("image/png", &[0; 90_000])])).await), "seen");
    let before = provider.seen().len();
    assert_eq!((answer(&rig.ask(&thread, "a", "and?").await), provider.seen().len() - before), ("seen".into(), 1));
}
