//! Assistants, and what their agents are like.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Path, Query},
    paging::{Paging, Selection},
    reply::{json, large_json, no_content, streamed_json},
};
use crate::{
    agent::{Agent, Graph, StateKey},
    base::{AssistantId, Owner, contains, object_weight},
    domain::{Assistant, AssistantQuery, AssistantSettings},
    fairness::Permit,
    model::set_property,
    service::{AssistantChanges, AssistantPlace, ServiceError},
    wire::{self, AssistantSearch, AssistantWrite, IfExists},
};

pub(super) async fn create_assistant(
    State(api): State<Api>,
    caller: Caller,
    Body(new): Body<AssistantWrite>,
) -> ApiResult {
    let id = new.assistant_id.unwrap_or_else(AssistantId::generate);
    let assistant = match new.if_exists {
        IfExists::Raise => api.service.create_assistant(&caller.scope, id, changes(new)?).await?,
        IfExists::DoNothing => api.service.ensure_assistant(&caller.scope, id, changes(new)?).await?,
    };
    show(assistant).await
}

async fn show(assistant: Assistant) -> ApiResult {
    let AssistantSettings { agent: _, name, description, config, context, metadata } = &assistant.settings;
    let texts = name.len() + description.as_ref().map_or(0, String::len);
    let weight = texts + [config, context, metadata].map(object_weight).iter().sum::<usize>();
    let assistant = Permit::default().hold(assistant, weight);
    large_json(weight, || wire::Assistant::from(&*assistant)).await
}

fn changes(write: AssistantWrite) -> ApiResult<AssistantChanges> {
    let AssistantWrite { graph_id, name, description, mut config, context, metadata, .. } = write;
    let context = match (context, config.as_mut().and_then(|config| config.configurable.take())) {
        (Some(new), Some(old)) if !new.is_empty() && !old.is_empty() && new != old => {
            return Err(ServiceError::bad_request("give `context` or `config.configurable`, not both"));
        }
        (Some(new), Some(old)) if new.is_empty() => Some(old),
        (new, old) => new.or(old),
    };
    let config = serde_json::from_value(serde_json::to_value(config)?)?;
    Ok(AssistantChanges { agent: graph_id, name, description, config, context, metadata })
}

pub(super) async fn get_assistant(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    show(api.service.assistant(&caller.scope, &name).await?).await
}

pub(super) async fn patch_assistant(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    Body(patch): Body<AssistantWrite>,
) -> ApiResult {
    show(api.service.revise_assistant(&caller.scope, &name, changes(patch)?).await?).await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct DeleteQuery {
    /// Also delete the threads that it was the last to run on.
    delete_threads: bool,
}

pub(super) async fn delete_assistant(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<DeleteQuery>,
) -> ApiResult {
    if query.delete_threads {
        api.service.delete_assistant_and_threads(&caller.scope, &name).await?;
    } else {
        api.service.delete_assistant(&caller.scope, &name).await?;
    }
    no_content()
}

pub(super) async fn search_assistants(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<AssistantSearch>,
) -> ApiResult {
    let (created, found) = api.service.search_assistants(&caller.scope, &query(&search)).await?;
    let (page, fields) = (Paging::new(search.limit, search.offset).cut(found), Selection::new(search.select));
    let reply = streamed_json(|mut out| async move {
        out.punctuation("[");
        for place in page.items {
            let assistant = match place {
                AssistantPlace::BuiltIn(assistant) => Some(Permit::default().hold(*assistant, 0)),
                AssistantPlace::Created(place) => created.readable(place).await?,
            };
            if let Some(assistant) = assistant {
                out.element(assistant.weight(), || fields.encode(wire::Assistant::from(&*assistant))).await?;
            }
        }
        out.punctuation("]");
        Ok(out)
    });
    page.next.tell(reply.await)
}

pub(super) async fn count_assistants(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<AssistantSearch>,
) -> ApiResult {
    json(api.service.search_assistants(&caller.scope, &query(&search)).await?.1.len())
}

fn query(search: &AssistantSearch) -> AssistantQuery {
    AssistantQuery {
        agent: search.graph_id.clone(),
        name: search.name.clone(),
        metadata: search.metadata.clone(),
        sort_by: search.sort_by,
        order: search.sort_order,
    }
}

pub(super) async fn list_versions(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    Body(search): Body<wire::VersionSearch>,
) -> ApiResult {
    api.service.check_metadata(&search.metadata)?;
    let paging = Paging::new(search.limit, search.offset);
    let matches = |version: &Assistant| contains(&version.settings.metadata, &search.metadata);
    let id = match api.service.assistant(&caller.scope, &name).await? {
        built_in if built_in.owner == Owner::shared() => {
            return json(paging.cut(matches(&built_in).then(|| wire::Assistant::version(&built_in))).items);
        }
        created => created.id,
    };
    let (versions, probe) = (api.service.assistant_versions(&caller.scope, id).await?, paging.probe());
    let found = versions.pick(probe.offset + probe.limit, |version| matches(version).then_some(())).await?;
    let page = paging.cut(found.into_iter().map(|(place, ())| place));
    page.reply(versions, |version| serde_json::to_vec(&wire::Assistant::version(version))).await
}

pub(super) async fn choose_version(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    Body(choice): Body<wire::VersionChoice>,
) -> ApiResult {
    show(api.service.choose_assistant_version(&caller.scope, &name, choice.version.into()).await?).await
}

pub(super) async fn get_schemas(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    let agent = api.service.agent_of_assistant(&caller.scope, &name).await?;
    let (state, context) =
        (state_schema(&agent, |key| !key.private), agent.context_schema.as_ref().map(|it| &**it.source()));
    json(wire::Schemas {
        graph_id: &agent.name,
        input_schema: state_schema(&agent, |key| key.input),
        output_schema: &state,
        state_schema: &state,
        config_schema: context,
        context_schema: context,
    })
}

fn state_schema(agent: &Agent, wanted: impl Fn(&StateKey) -> bool) -> Value {
    let properties = json!({ "messages": { "type": "array" }, "files": { "type": "object" } });
    let (mut whole, anything) = (json!({ "type": "object", "properties": properties }), json!({}));
    for (name, key) in agent.state_keys.0.iter().filter(|(_, key)| wanted(key)) {
        set_property(&mut whole, name, key.schema.as_ref().map_or(&anything, |schema| schema.source()));
    }
    whole
}

pub(super) async fn get_graph(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    let agent = api.service.agent_of_assistant(&caller.scope, &name).await?;
    let Graph { nodes, edges } = Graph::of(&agent);
    let edges =
        edges.iter().map(|it| wire::Edge { source: &it.source, target: &it.target, conditional: it.conditional });
    json(wire::Graph { nodes: nodes.iter().map(|id| wire::Node { id }).collect(), edges: edges.collect() })
}

pub(super) async fn get_subgraphs(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    api.service.agent_of_assistant(&caller.scope, &name).await?;
    json(wire::Empty {})
}

pub(super) async fn get_subgraphs_below(
    api: State<Api>,
    caller: Caller,
    Path((name, _namespace)): Path<(String, String)>,
) -> ApiResult {
    get_subgraphs(api, caller, Path(name)).await
}
