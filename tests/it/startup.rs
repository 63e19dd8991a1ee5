//! Where a server's settings come from, and what it says when it cannot start.

use std::net::TcpListener;

use crate::support::*;

#[tokio::test]
async fn a_flag_overrides_a_variable_which_overrides_the_config() {
    let site = Site::new(Engine::Sqlite, &format!("{AGENTS}listen: 127.0.0.1:0\ndatabase_url: sqlite://key.db")).await;
    let made = |name: &str| site.folder.path().join(name).is_file();
    let serve = || {
        let mut command = harnessd(site.folder.path());
        command.args(["serve", "--config", "config"]);
        command
    };

    Node::start(
        serve().env("HARNESSD_DATABASE_URL", "sqlite://variable.db").args(["--database-url", "sqlite://flag.db"]),
    )
    .await;
    assert_eq!(["flag.db", "variable.db", "key.db"].map(made), [true, false, false]);
    Node::start(serve().env("HARNESSD_DATABASE_URL", "sqlite://variable.db")).await;
    assert_eq!(["variable.db", "key.db"].map(made), [true, false]);
    Node::start(&mut serve()).await;
    assert!(made("key.db"));
}

#[tokio::test]
async fn a_database_that_cannot_be_had_is_named_without_its_password() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    // Bound but not listening, so that the port is ours and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = socket.local_addr().unwrap();
    let cases = [
        (format!("postgres://agent:hunter2@{closed}/agents"), format!("cannot connect to Postgres at {closed}")),
        ("mysql://agent:hunter2@db/agents".into(), "must start with `postgres://` or `sqlite://`".into()),
        ("sqlite://no/such/folder.db".into(), "no/such/folder.db".into()),
    ];
    for (url, cause) in cases {
        let said = complaint(site.command().args(["serve", "--listen", "127.0.0.1:0", "--database-url", &url])).await;
        assert!(said.contains(&cause) && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn a_second_server_on_one_sqlite_file_or_one_port_is_refused() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let said = complaint(rig.site.command().args(["serve", "--listen", "127.0.0.1:0"])).await;
    assert!(said.contains("another harnessd is using"), "{said}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let said = complaint(rig.site.command().args(["serve", "--listen", &address])).await;
    assert!(said.contains(&format!("cannot listen on {address}")), "{said}");
}

#[tokio::test]
async fn check_warns_of_a_webhook_secret_that_only_looks_standard() {
    for (secret, warns) in [("whsec_", true), ("whsec_a-b_", true), ("whsec_YWJj", false), ("plain", false)] {
        let site = Site::new(Engine::Sqlite, &format!("{AGENTS}webhooks: {{secret: '{secret}'}}")).await;
        let said = String::from_utf8(site.command().arg("check").output().await.unwrap().stdout).unwrap();
        assert_eq!(said.contains("no key in base64"), warns, "{said}");
    }
}
