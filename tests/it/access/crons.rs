//! Crons whose key has gone.

use super::*;

#[tokio::test]
async fn with_the_setting_a_cron_stops_when_its_key_is_gone() {
    let yaml =
        format!("{AGENTS}crons: {{nightly: {{agent: basic, schedule: '* * * * * *', input: hi, owner: nobody}}}}");
    let mut site = site_with_tenants(Engine::Sqlite, &yaml).await;
    site.env.push(("HARNESSD_ADMIN_KEY".into(), key_of("the-admin")));
    let mut rig = Rig::on(site).await;
    let acting = |service| rig.by(service).with_header("x-act-as", "customer");
    let makers =
        [rig.by("alice"), acting("backend"), rig.by("the-admin"), rig.by("globex-alice"), acting("globex-backend")];
    for maker in makers {
        maker
            .post("/runs/crons", json!({ "assistant_id": "basic", "schedule": "* * * * * *", "input": user("hi") }))
            .await
            .ok();
    }
    let keys = [
        key_entry("", "acme", PEOPLE[0]),
        key_entry("", "acme", ("backend", "service", "")),
        key_entry("staff-", "null", ("root", "admin", "")),
    ];

    for (setting, expected) in [(false, vec![]), (true, vec!["globex", "globex"])] {
        rig.site.write("config/auth.yaml", &format!("auth:\n  crons_need_key: {setting}\n  keys:\n{}", keys.concat()));
        rig.restart().await;
        let crons =
            async || rig.by("staff-root").post("/runs/crons/search", json!({})).await.ok().as_array().cloned().unwrap();
        let before = crons().await;
        let after = eventually("each has been due", async || {
            let was_due =
                |(new, old): (&Value, &Value)| new["enabled"] == false || new["next_run_date"] != old["next_run_date"];
            Some(crons().await).filter(|now| now.iter().zip(&before).all(was_due))
        });
        let after = after.await;
        let stopped = after.iter().filter(|cron| cron["enabled"] == false).map(|cron| text(&cron["tenant"]));
        assert_eq!((after.len(), Vec::from_iter(stopped)), (6, expected.iter().map(ToString::to_string).collect()));
    }
}

#[tokio::test]
async fn a_node_with_an_older_config_leaves_a_new_keys_cron_alone() {
    let Some(engine) = Engine::postgres() else { return };
    let site = site_with_keys(engine, AGENTS).await;
    let with_keys = |count| {
        let keys: String = PEOPLE[..count].iter().map(|person| key_entry("", "null", *person)).collect();
        site.write("config/auth.yaml", &format!("auth:\n  crons_need_key: true\n  keys:\n{keys}"));
    };
    with_keys(1);
    let _old = site.node().await;
    with_keys(2);
    let mut new = site.node().await;
    let cron = json!({ "assistant_id": "basic", "schedule": "* * * * * *", "input": user("hi") });
    new.by("mallory").post("/runs/crons", cron).await.ok();
    new.kill().await;
    let runs = async || site.database.number("SELECT count(*) FROM runs").await;
    let before = runs().await;
    eventually("the old node fires it twice", async || (runs().await > before + 1).then_some(())).await;
}
