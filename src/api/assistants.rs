//! Assistants, and what their agents are like.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api, ApiError, ApiResult, Caller,
    extract::{Body, Path, Query},
    paging::{Paging, Selection},
    reply::{json, large_json, no_content, streamed_json},
};
use crate::{
    agent::{Agent, Graph, StateKey},
    base::{AssistantId, Object, Owner, Timestamp, object_weight},
    domain::{Assistant, AssistantSettings, Page, Sealed, ThreadQuery},
    fairness::Permit,
    store::{Listing, StoreError},
    wire::{self, AssistantSearch, AssistantSort, AssistantWrite, IfExists},
};

/// Names are sorted by this many characters, so that sorting holds little of each assistant.
const SORTED_CHARS: usize = 256;

pub(super) async fn create_assistant(
    State(api): State<Api>,
    caller: Caller,
    Body(new): Body<AssistantWrite>,
) -> ApiResult {
    if new.graph_id.is_none() {
        return Err(ApiError::Invalid("`graph_id` is missing; give the name of an agent".to_owned()));
    }
    let (id, if_exists) = (new.assistant_id.unwrap_or_else(AssistantId::generate), new.if_exists);
    let mut settings = AssistantSettings { name: "Untitled".to_owned(), ..AssistantSettings::default() };
    revision(&api, &caller, new)?(&mut settings).map_err(ApiError::Invalid)?;
    let created = if api.runs.registry().iter().any(|known| AssistantId::built_in(&known.agent.name) == id) {
        Err(StoreError::Exists(format!("assistant `{id}`")))
    } else {
        api.store().create_assistant(&caller.scope, id, settings).await
    };
    let assistant = match created {
        Err(taken @ StoreError::Exists(_)) if if_exists == IfExists::DoNothing => {
            match api.runs.assistant(&caller.scope, &id.to_string()).await {
                Err(StoreError::NotFound(_)) => Err(taken),
                found => found,
            }
        }
        created => created,
    };
    show(assistant?).await
}

async fn show(assistant: Assistant) -> ApiResult {
    let AssistantSettings { agent: _, name, description, config, context, metadata } = &assistant.settings;
    let texts = name.len() + description.as_ref().map_or(0, String::len);
    let weight = texts + [config, context, metadata].map(object_weight).iter().sum::<usize>();
    let assistant = Permit::default().hold(assistant, weight);
    large_json(weight, || wire::Assistant::from(&*assistant)).await
}

/// Checks some changes, and gives the function that makes them.
fn revision(
    api: &Api,
    caller: &Caller,
    write: AssistantWrite,
) -> ApiResult<impl FnOnce(&mut AssistantSettings) -> Result<(), String> + use<>> {
    let AssistantWrite { graph_id, name, description, mut config, context, metadata, .. } = write;
    graph_id.as_deref().map(|name| agent(api, caller, name)).transpose()?;
    let mut context = match (context, config.as_mut().and_then(|config| config.configurable.take())) {
        (Some(new), Some(old)) if !new.is_empty() && !old.is_empty() && new != old => {
            return Err(ApiError::BadRequest("give `context` or `config.configurable`, not both".to_owned()));
        }
        (Some(new), Some(old)) if new.is_empty() => Some(old),
        (new, old) => new.or(old),
    };
    context.iter_mut().try_for_each(|context| api.runs.secrets().seal_context(context))?;
    let config: Option<Object> = serde_json::from_value(serde_json::to_value(config)?)?;
    let limit = api.metadata_limit();
    Ok(move |settings: &mut AssistantSettings| {
        let old = std::mem::take(settings);
        context.iter_mut().for_each(|context| Sealed::carry_over(&old.context, context));
        *settings = AssistantSettings {
            agent: graph_id.unwrap_or(old.agent),
            name: name.unwrap_or(old.name),
            description: description.or(old.description),
            config: config.unwrap_or(old.config),
            context: context.unwrap_or(old.context),
            metadata: old.metadata,
        };
        limit.merge(&mut settings.metadata, metadata)
    })
}

pub(super) async fn get_assistant(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    show(api.runs.assistant(&caller.scope, &name).await?).await
}

pub(super) async fn patch_assistant(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    Body(patch): Body<AssistantWrite>,
) -> ApiResult {
    let id = changeable(&api, &caller, &name).await?;
    show(api.store().revise_assistant(&caller.scope, id, revision(&api, &caller, patch)?).await?).await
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
    let (store, scope, id) = (api.store(), &caller.scope, changeable(&api, &caller, &name).await?);
    if query.delete_threads {
        let its =
            ThreadQuery { metadata: Object::from_iter([("assistant_id".into(), json!(id))]), ..Default::default() };
        let threads = store.list_threads(scope, &its, Page::ALL).await?;
        for (_, thread) in threads.pick(usize::MAX, |thread| Some(thread.id)).await? {
            match api.runs.delete_thread(scope, thread).await {
                Ok(()) | Err(StoreError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    store.delete_assistant(scope, id).await?;
    no_content()
}

async fn changeable(api: &Api, caller: &Caller, name: &str) -> ApiResult<AssistantId> {
    let assistant = api.runs.assistant(&caller.scope, name).await?;
    if assistant.owner == Owner::shared() {
        return Err(ApiError::Conflict(format!(
            "the built-in assistant of `{}` comes from the config; change that, or create an assistant of your own",
            assistant.settings.agent
        )));
    }
    Ok(assistant.id)
}

pub(super) async fn search_assistants(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<AssistantSearch>,
) -> ApiResult {
    let (created, mut found) = matching(&api, &caller, &search).await?;
    found.sort_by(|(_, a), (_, b)| search.sort_order.apply(a.cmp(b)));
    let (page, fields) = (Paging::new(search.limit, search.offset).cut(found), Selection::new(search.select));
    let reply = streamed_json(|mut out| async move {
        out.punctuation("[");
        for (place, _) in page.items {
            let assistant = match place {
                Place::BuiltIn(assistant) => Some(Permit::default().hold(*assistant, 0)),
                Place::Created(place) => created.readable(place).await?,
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
    json(matching(&api, &caller, &search).await?.1.len())
}

/// Where an assistant that a search found is.
enum Place {
    BuiltIn(Box<Assistant>),
    Created(usize),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Time(Timestamp),
    Text(String),
    Id(AssistantId),
}

/// All the created assistants within reach, and the place and sort key of each assistant that a search finds.
async fn matching(
    api: &Api,
    caller: &Caller,
    search: &AssistantSearch,
) -> ApiResult<(Listing<Assistant>, Vec<(Place, SortKey)>)> {
    api.check_metadata(&search.metadata)?;
    search.graph_id.as_deref().map(|name| agent(api, caller, name)).transpose()?;
    let part = search.name.to_lowercase();
    let key_if_found = |assistant @ Assistant { settings, .. }: &Assistant| {
        let matches = search.graph_id.as_ref().is_none_or(|agent| *agent == settings.agent)
            && settings.name.to_lowercase().contains(&part)
            && wire::contains(&settings.metadata, &search.metadata);
        matches.then(|| match search.sort_by {
            AssistantSort::CreatedAt => SortKey::Time(assistant.created_at),
            AssistantSort::UpdatedAt => SortKey::Time(assistant.updated_at),
            AssistantSort::Name => SortKey::Text(settings.name.chars().take(SORTED_CHARS).collect()),
            AssistantSort::GraphId => SortKey::Text(settings.agent.clone()),
            AssistantSort::AssistantId => SortKey::Id(assistant.id),
        })
    };
    let built_in = api.runs.built_in_assistants(&caller.scope).into_iter();
    let mut found: Vec<_> =
        built_in.filter_map(|it| key_if_found(&it).map(|key| (Place::BuiltIn(it.into()), key))).collect();
    let created = api.store().assistants(&caller.scope).await?;
    found.extend(
        created.pick(usize::MAX, key_if_found).await?.into_iter().map(|(place, key)| (Place::Created(place), key)),
    );
    Ok((created, found))
}

pub(super) async fn list_versions(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    Body(search): Body<wire::VersionSearch>,
) -> ApiResult {
    api.check_metadata(&search.metadata)?;
    let paging = Paging::new(search.limit, search.offset);
    let matches = |version: &Assistant| wire::contains(&version.settings.metadata, &search.metadata);
    let id = match api.runs.assistant(&caller.scope, &name).await? {
        built_in if built_in.owner == Owner::shared() => {
            return json(paging.cut(matches(&built_in).then(|| wire::Assistant::version(&built_in))).items);
        }
        created => created.id,
    };
    let (versions, probe) = (api.store().assistant_versions(&caller.scope, id).await?, paging.probe());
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
    let id = changeable(&api, &caller, &name).await?;
    show(api.store().set_assistant_version(&caller.scope, id, choice.version.into()).await?).await
}

pub(super) async fn get_schemas(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    let agent = agent_of(&api, &caller, &name).await?;
    let (state, context) =
        (state_schema(agent, |key| !key.private), agent.context_schema.as_ref().map(|it| &**it.source()));
    json(wire::Schemas {
        graph_id: &agent.name,
        input_schema: state_schema(agent, |key| key.input),
        output_schema: &state,
        state_schema: &state,
        config_schema: context,
        context_schema: context,
    })
}

fn state_schema(agent: &Agent, wanted: impl Fn(&StateKey) -> bool) -> Value {
    let mut properties = json!({ "messages": { "type": "array" }, "files": { "type": "object" } });
    for (name, key) in agent.state_keys.0.iter().filter(|(_, key)| wanted(key)) {
        properties[name] = key.schema.as_ref().map_or_else(|| json!({}), |schema| Value::clone(schema.source()));
    }
    json!({ "type": "object", "properties": properties })
}

pub(super) async fn get_graph(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    let Graph { nodes, edges } = Graph::of(agent_of(&api, &caller, &name).await?);
    let edges =
        edges.iter().map(|it| wire::Edge { source: &it.source, target: &it.target, conditional: it.conditional });
    json(wire::Graph { nodes: nodes.iter().map(|id| wire::Node { id }).collect(), edges: edges.collect() })
}

pub(super) async fn get_subgraphs(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    agent_of(&api, &caller, &name).await?;
    json(wire::Empty {})
}

pub(super) async fn get_subgraphs_below(
    api: State<Api>,
    caller: Caller,
    Path((name, _namespace)): Path<(String, String)>,
) -> ApiResult {
    get_subgraphs(api, caller, Path(name)).await
}

async fn agent_of<'a>(api: &'a Api, caller: &Caller, assistant: &str) -> ApiResult<&'a Agent> {
    agent(api, caller, &api.runs.assistant(&caller.scope, assistant).await?.settings.agent)
}

fn agent<'a>(api: &'a Api, caller: &Caller, name: &str) -> ApiResult<&'a Agent> {
    api.runs.agent(&caller.scope, name).map(|known| &*known.agent).ok_or_else(|| ApiError::not_found("agent", name))
}
