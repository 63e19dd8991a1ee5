//! Scales down the images that a provider would refuse as too large. The thread keeps the originals.

use std::{
    io::Cursor,
    sync::{Arc, LazyLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use image::{
    DynamicImage, ImageDecoder, ImageReader, ImageResult, Limits, Rgba, RgbaImage, codecs::jpeg::JpegEncoder, imageops,
};
use quick_cache::{Weighter, sync::Cache};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::media::{Attachment, Media, decode_start};
use crate::{
    base::from_base64,
    fairness::{offload, offload_if_large},
    thread::{Content, Message},
};

/// Anthropic refuses an image with a longer side, in pixels.
const LONGEST_SIDE: u32 = 8_000;
/// No model looks closer than this. A JPEG of this size is within every provider's limit on bytes.
const SCALED_SIDE: u32 = 2_048;
const JPEG_QUALITY: u8 = 80;
/// An image's size is at its start, but in a photo it follows a preview.
const HEADER_BYTES: usize = 96 << 10;
/// Room for a photo of 64 megapixels.
const MOST_DECODED_BYTES: u64 = 192 << 20;
const CACHE_BYTES: u64 = 16 << 20;

/// An image is sent again with every later call. This has its base64 by the digest of the original's.
static SCALED: LazyLock<Cache<[u8; 32], Option<Arc<str>>, ByLength>> =
    LazyLock::new(|| Cache::with_weighter(32, CACHE_BYTES, ByLength));

#[derive(Clone)]
struct ByLength;

impl Weighter<[u8; 32], Option<Arc<str>>> for ByLength {
    fn weight(&self, _: &[u8; 32], scaled: &Option<Arc<str>>) -> u64 {
        scaled.as_ref().map_or(0, |data| data.len() as u64) + 1024
    }
}

/// `most_bytes` is of base64. An image that cannot be decoded is left as it is.
pub(super) async fn scale_images(messages: &mut [Arc<Message>], most_bytes: usize) {
    let images = messages.iter().flat_map(|message| message.content.media()).count();
    let has_large = |message: &Message| message.content.media().any(|block| too_large(block, most_bytes).is_some());
    let find = || (0..messages.len()).filter(|at| has_large(&messages[*at])).collect::<Vec<_>>();
    for at in offload_if_large(images * HEADER_BYTES, find).await {
        let Content::Blocks(blocks) = &messages[at].content else { continue };
        let mut fitted = Vec::with_capacity(blocks.len());
        for block in blocks {
            let scaled = || too_large(block, most_bytes).and_then(scaled_block).unwrap_or_else(|| block.clone());
            fitted.push(offload(scaled).await);
        }
        messages[at] = messages[at].with_content(Content::Blocks(fitted)).into();
    }
}

/// The base64 of a block's image, if that is too large.
fn too_large(block: &Value, most_bytes: usize) -> Option<&str> {
    let data = Attachment::new(block, None).media().filter(Media::is_common_image)?.base64()?;
    let longest_side = || {
        let (width, height) = reader(&decode_start(data, HEADER_BYTES)?).ok()?.into_dimensions().ok()?;
        Some(width.max(height))
    };
    (data.len() > most_bytes || longest_side() > Some(LONGEST_SIDE)).then_some(data)
}

fn scaled_block(data: &str) -> Option<Value> {
    let key: [u8; 32] = Sha256::digest(data).into();
    let scaled = SCALED.get(&key).unwrap_or_else(|| {
        let jpeg = from_base64(data).and_then(|image| scale(&image).ok());
        let scaled = jpeg.map(|jpeg| BASE64_STANDARD.encode(jpeg).into());
        SCALED.insert(key, scaled.clone());
        scaled
    });
    Some(json!({ "type": "image", "mime_type": "image/jpeg", "base64": scaled? }))
}

fn reader(image: &[u8]) -> ImageResult<ImageReader<Cursor<&[u8]>>> {
    Ok(ImageReader::new(Cursor::new(image)).with_guessed_format()?)
}

fn scale(image: &[u8]) -> ImageResult<Vec<u8>> {
    let mut decoder = reader(image)?.into_decoder()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MOST_DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;
    // A phone stores a photo on its side, with a tag that the copy will not have.
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.width().max(image.height()) > SCALED_SIDE {
        image = image.thumbnail(SCALED_SIDE, SCALED_SIDE);
    }
    image.apply_orientation(orientation);
    // JPEG has no transparency, and what was transparent is usually black underneath.
    let mut on_white = RgbaImage::from_pixel(image.width(), image.height(), Rgba([255; 4]));
    imageops::overlay(&mut on_white, &image, 0, 0);
    let mut jpeg = Vec::new();
    DynamicImage::from(on_white)
        .into_rgb8()
        .write_with_encoder(JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY))?;
    Ok(jpeg)
}
