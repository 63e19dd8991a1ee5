//! The loop, drawn as a graph.

use super::{Agent, Hook};

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
#[schemars(rename = "AgentGraph")]
pub(crate) struct Graph {
    pub nodes: Vec<String>,
    pub edges: Vec<Edge>,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, schemars::JsonSchema)]
#[schemars(rename = "AgentEdge")]
pub(crate) struct Edge {
    pub source: String,
    pub target: String,
    pub conditional: bool,
}

impl Graph {
    const PROGRAM: &str = "program";

    pub fn of(agent: &Agent) -> Self {
        let hooks =
            |hook: Hook| hook.implementers(&agent.stack).into_iter().map(move |middleware| middleware.node(hook));
        let node = |name: &str| [name.to_owned()].into_iter();
        // The gate judges the calls that all other hooks have left, so it comes last.
        let gate = agent.gate.iter().map(|gate| format!("{}.{}", gate.name(), Hook::AfterModel.name()));
        let opening: Vec<_> = node("__start__").chain(hooks(Hook::BeforeAgent)).collect();
        if agent.workflow.is_some() {
            let path = opening.into_iter().chain(hooks(Hook::BeforeModel)).chain(node(Self::PROGRAM));
            let path = path.chain(hooks(Hook::AfterModel)).chain(hooks(Hook::AfterAgent)).chain(node("__end__"));
            return Self::of_workflow(path.collect());
        }
        let turn: Vec<_> =
            hooks(Hook::BeforeModel).chain(node("model")).chain(hooks(Hook::AfterModel)).chain(gate).collect();
        let closing: Vec<_> = hooks(Hook::AfterAgent).chain(node("__end__")).collect();

        let mut graph = Self::default();
        graph.connect(&[opening.as_slice(), &turn].concat(), false);
        let (first, last) = (turn[0].clone(), turn[turn.len() - 1].clone());
        graph.connect(&[last.clone(), "tools".to_owned()], true);
        graph.connect(&["tools".to_owned(), first], false);
        graph.connect(&[last, closing[0].clone()], true);
        graph.connect(&closing, false);
        graph.nodes = [opening, turn, vec!["tools".to_owned()], closing].concat();
        graph
    }

    /// One way from the start to the end, on which the program makes as many calls as it likes.
    fn of_workflow(mut nodes: Vec<String>) -> Self {
        let (mut graph, [program, tools]) = (Self::default(), [Self::PROGRAM, "tools"].map(str::to_owned));
        graph.connect(&nodes, false);
        graph.connect(&[program.clone(), tools.clone()], true);
        graph.connect(&[tools.clone(), program], false);
        nodes.push(tools);
        Self { nodes, ..graph }
    }

    /// As a Mermaid flowchart, with dotted lines for the conditional edges.
    pub fn mermaid(&self) -> String {
        let id = |name: &String| self.nodes.iter().position(|node| node == name).unwrap_or_default();
        let nodes = self.nodes.iter().map(|node| format!("  n{}[\"{}\"]\n", id(node), node.replace('"', "#quot;")));
        let edges = self.edges.iter().map(|Edge { source, target, conditional }| {
            format!("  n{} {} n{}\n", id(source), if *conditional { "-.->" } else { "-->" }, id(target))
        });
        ["flowchart TD\n".to_owned()].into_iter().chain(nodes).chain(edges).collect()
    }

    fn connect(&mut self, path: &[String], conditional: bool) {
        let edges = path.windows(2).map(|pair| Edge { source: pair[0].clone(), target: pair[1].clone(), conditional });
        self.edges.extend(edges);
    }
}
