//! Durable workspaces in an object store, which is a mock of S3 on loopback.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};

use super::{
    durable::{CONFIG, count, move_to_new_disk, start},
    *,
};

on_both_databases!(chunks_live_in_the_bucket_and_outlive_their_last_use);

#[derive(Default)]
struct Bucket {
    objects: HashMap<String, Bytes>,
    /// It answers so many requests with a 503.
    outage: usize,
}

impl Bucket {
    fn answer(&mut self, method: &Method, key: &str, body: Bytes) -> Response {
        let about = [("etag", "\"x\""), ("last-modified", "Sun, 06 Nov 1994 08:49:37 GMT")];
        if let Some(left) = self.outage.checked_sub(1) {
            self.outage = left;
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        match (method, self.objects.get(key)) {
            (&Method::GET, Some(bytes)) => (about, bytes.clone()).into_response(),
            (&Method::PUT, _) => {
                self.objects.insert(key.to_owned(), body);
                about.into_response()
            }
            (&Method::POST, _) => {
                let request = String::from_utf8(body.into()).unwrap();
                let keys: Vec<_> = request.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0).collect();
                self.objects.retain(|key, _| !keys.contains(&key.as_str()));
                let deleted: String = keys.iter().map(|key| format!("<Deleted><Key>{key}</Key></Deleted>")).collect();
                format!("<DeleteResult>{deleted}</DeleteResult>").into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }
}

/// The keys are given, so the server looks for none.
async fn site_with_bucket(engine: Engine) -> (Site, Arc<Mutex<Bucket>>) {
    let bucket = Arc::<Mutex<Bucket>>::default();
    let served = bucket.clone();
    let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        if !headers["authorization"].to_str().unwrap().contains("Credential=right/") {
            return StatusCode::FORBIDDEN.into_response();
        }
        served.lock().unwrap().answer(&method, uri.path().trim_start_matches("/bucket/"), body)
    };
    let url = serve(Router::new().fallback(answer)).await;
    let mut site = Site::new(engine, &format!("blobs: {{url: 's3://bucket/agents'}}{CONFIG}")).await;
    let variables =
        [("ENDPOINT_URL", &*url), ("METADATA_ENDPOINT", &url), ("ACCESS_KEY_ID", "right"), ("SECRET_ACCESS_KEY", "s")];
    site.env.extend(variables.map(|(name, value)| (format!("AWS_{name}"), value.to_owned())));
    (site, bucket)
}

async fn chunks_live_in_the_bucket_and_outlive_their_last_use(engine: Engine) {
    let (site, bucket) = site_with_bucket(engine).await;
    let Some(mut rig) = start(site).await else { return };
    let (files, bytes) = (ThreadFiles::new(&rig, "coder").await, noise(8, 200_000));
    files.put("/data", &bytes).await.ok();
    bucket.lock().unwrap().outage = 20;
    files.run(&rig.mock, "cp data copy").await.says("[exit code 0]");

    move_to_new_disk(&mut rig).await;
    let files = files.on(&rig);
    files.run(&rig.mock, "cmp data copy").await.says("[exit code 0]");
    assert!(files.bytes("/copy").await == bytes);
    let stored = bucket.lock().unwrap().objects.keys().filter(|key| key.starts_with("agents/")).count() as i64;
    assert_eq!([count(&rig, "chunks WHERE data IS NULL").await, count(&rig, "chunks").await], [stored; 2]);

    rig.delete(&format!("/threads/{}", files.thread)).await.ok();
    eventually("the chunks are gone", async || (count(&rig, "chunks").await == 0).then_some(())).await;
    let in_29_days = (jiff::Timestamp::now().as_second() + 29 * 24 * 3600) * 1_000_000;
    assert_eq!(count(&rig, &format!("spare_objects WHERE due_at > {in_29_days}")).await, stored);
    assert_eq!(bucket.lock().unwrap().objects.len() as i64, stored);

    rig.site.database.execute("UPDATE spare_objects SET due_at = 0").await;
    eventually("the objects are gone", async || (count(&rig, "spare_objects").await == 0).then_some(())).await;
    assert!(bucket.lock().unwrap().objects.is_empty());
}

#[tokio::test]
async fn a_backup_finds_the_chunks_of_a_thread_that_was_deleted_since() {
    let (site, _bucket) = site_with_bucket(Engine::Sqlite).await;
    let Some(mut rig) = start(site).await else { return };
    let (files, backup) = (ThreadFiles::new(&rig, "coder").await, rig.site.folder.path().join("backup.db"));
    files.put("/a", b"kept").await.ok();
    rig.site.database.execute(&format!("VACUUM INTO '{}'", backup.display())).await;
    rig.delete(&format!("/threads/{}", files.thread)).await.ok();
    eventually("the chunks are gone", async || (count(&rig, "chunks").await == 0).then_some(())).await;

    rig.site.database.url = format!("sqlite://{}", backup.display());
    rig.restart().await;

    assert_eq!(files.on(&rig).bytes("/a").await, b"kept");
}

#[tokio::test]
async fn a_bucket_that_refuses_costs_the_call_and_not_the_workspace() {
    let (site, _bucket) = site_with_bucket(Engine::Sqlite).await;
    let Some(mut rig) = start(site).await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    files.run(&rig.mock, "echo good > a").await.ok();
    rig.site.env.push(("AWS_ACCESS_KEY_ID".into(), "wrong".into()));
    rig.restart().await;

    files.on(&rig).run(&rig.mock, "echo bad > a").await.refused("its changes to files are undone");
    assert!(rig.node.log().contains("the object store of `blobs`"));

    rig.site.env.pop();
    rig.restart().await;
    files.on(&rig).run(&rig.mock, "cat a").await.says("good");
}
