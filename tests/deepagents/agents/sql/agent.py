"""Answers questions about a shop from its SQLite file, with LangChain's SQL toolkit."""

import os

from deepagents import create_deep_agent
from langchain_community.agent_toolkits import SQLDatabaseToolkit
from langchain_community.utilities import SQLDatabase
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

model = ChatOpenAI(model="gpt-4.1", temperature=0, base_url=os.environ["OPENAI_BASE_URL"])
database = SQLDatabase.from_uri("sqlite:///shop.db", sample_rows_in_table_info=2)

agent = create_deep_agent(
    model=model,
    system_prompt="Look at the tables first. Check each query before you run it.",
    tools=SQLDatabaseToolkit(db=database, llm=model).get_tools(),
    interrupt_on={"sql_db_query": {"allowed_decisions": ["approve", "reject"]}},
    checkpointer=InMemorySaver(),
)
