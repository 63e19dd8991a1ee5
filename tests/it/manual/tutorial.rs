//! The tutorial, from an empty folder.

use super::*;

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");

#[tokio::test]
async fn it_leads_to_one_approved_refund_and_a_case_that_can_fail() {
    let (Some(_), Some(_)) = (needs("python3"), needs("jq")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for file in [blocks(TUTORIAL, "python"), blocks(TUTORIAL, "yaml")].concat() {
        let path = folder.join(file.lines().next().unwrap().trim_start_matches("# "));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, file).unwrap();
    }
    let [start, ask, approve, test] = &*blocks(TUTORIAL, "sh") else { panic!("the tutorial has other steps") };

    let (mut node, check) = serve_as_in(folder, start).await;
    assert!(!type_in(folder, &node, check).await.contains("warning"));
    assert!(type_in(folder, &node, ask).await.contains("refund"));
    assert!(!folder.join("refunds.txt").exists());
    node.kill().await;

    let (node, _) = serve_as_in(folder, start).await;
    assert_eq!(type_in(folder, &node, approve).await, blocks(TUTORIAL, "text")[0]);
    assert!(type_in(folder, &node, test).await.ends_with("1 passed, 0 failed\n"));

    let config = fs::read_to_string(folder.join("harnessd.yaml")).unwrap();
    fs::write(folder.join("harnessd.yaml"), config.replace("    interrupt_on: {refund: true}\n", "")).unwrap();
    assert!(type_in(folder, &node, &format!("! {test}")).await.ends_with("0 passed, 1 failed\n"));
    assert_eq!(fs::read_to_string(folder.join("refunds.txt")).unwrap(), "A-100 40\n");
}
