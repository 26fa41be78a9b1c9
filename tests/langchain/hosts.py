"""Every host, as a function from a model and a memory to a runnable and the input that asks it a question."""

from langchain.agents import create_agent
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.chains import ConversationalRetrievalChain, ConversationChain
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from langchain_contextmode import (
    ContextModeChatMessageHistory,
    ContextModeMemory,
    ContextModeMiddleware,
    aprepare,
    arecord,
    prepare,
    record,
    with_context,
)
from tests.langchain.fakes import Model, weather

SYSTEM = "You are a travel agent."
RESERVE = 150
PROMPT = ChatPromptTemplate([("system", SYSTEM), MessagesPlaceholder("history"), ("human", "{input}")])


class Guidebook(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("The harbour tour costs 45 kroner.", metadata={"source": "guide.md"})]


def as_messages(question):
    return {"messages": [HumanMessage(question)]}


def as_input(question):
    return {"input": question}


def agent(model, memory, checkpointer=InMemorySaver):
    middleware = [ContextModeMiddleware(memory)]
    saver = checkpointer and checkpointer()
    return create_agent(
        model, [weather], system_prompt=SYSTEM, middleware=middleware, checkpointer=saver
    ), as_messages


def agent_with_no_checkpointer(model, memory):
    return agent(model, memory, None)


def state_graph(model, memory):
    bound = model.bind_tools([weather])

    def node(state, config):
        reply = bound.invoke(
            prepare(memory, [SystemMessage(SYSTEM), *state["messages"]], config, model=bound)
        )
        record(memory, [*state["messages"], reply], config)
        return {"messages": [reply]}

    async def anode(state, config):
        messages = await aprepare(memory, [SystemMessage(SYSTEM), *state["messages"]], config, model=bound)
        reply = await bound.ainvoke(messages, config)
        await arecord(memory, [*state["messages"], reply], config)
        return {"messages": [reply]}

    graph = StateGraph(MessagesState).add_node("model", RunnableLambda(node, anode))
    graph.add_node("tools", ToolNode([weather])).add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(InMemorySaver()), as_messages


def chain_with_context(model, memory):
    return with_context(PROMPT | model | StrOutputParser(), memory, reserve=20), as_input


def model_with_context(model, memory):
    return with_context(model, memory), lambda question: [SystemMessage(SYSTEM), HumanMessage(question)]


def histories(memory, model):
    return lambda session_id: ContextModeChatMessageHistory(
        memory.session(session_id), reserve=RESERVE, model=model
    )


def chain_with_history(model, memory):
    keys = {"input_messages_key": "input", "history_messages_key": "history"}
    return RunnableWithMessageHistory(PROMPT | model, histories(memory, model), **keys), as_input


def model_with_history(model, memory):
    return RunnableWithMessageHistory(model, histories(memory, model)), lambda question: [
        HumanMessage(question)
    ]


def classic_memory(memory, **options):
    return ContextModeMemory(session=memory.session("chat"), reserve=RESERVE, **options)


def conversation_chain(model, memory):
    return ConversationChain(llm=model, memory=classic_memory(memory)), as_input


def retrieval_chain(model, memory):
    """Its default prompt shows no history to the model that answers."""
    prompt = ChatPromptTemplate([("system", "{context}"), ("human", "{chat_history}\n{question}")])
    chain = ConversationalRetrievalChain.from_llm(
        model,
        Guidebook(),
        condense_question_llm=Model(reply=lambda messages: "What does the tour cost?"),
        rephrase_question=False,
        return_source_documents=True,
        combine_docs_chain_kwargs={"prompt": prompt},
        memory=classic_memory(memory, memory_key="chat_history", return_messages=True),
    )
    return chain, lambda question: {"question": question}


def agent_executor(model, memory):
    runnable = create_tool_calling_agent(model, [weather], PROMPT + MessagesPlaceholder("agent_scratchpad"))
    # Its tool schemas and steps are the host's own text.
    history = ContextModeMemory(memory.session("chat"), reserve=250, return_messages=True)
    return AgentExecutor(agent=runnable, tools=[weather], memory=history), as_input


STORE_TOOL_STEPS = [agent, agent_with_no_checkpointer, state_graph]
USE_TOOLS = [*STORE_TOOL_STEPS, agent_executor]
SEE_THE_QUESTION = [*USE_TOOLS, chain_with_context, model_with_context, conversation_chain, retrieval_chain]
ALL = [*SEE_THE_QUESTION, chain_with_history, model_with_history]
CONFIG = {"configurable": {"thread_id": "chat", "session_id": "chat"}}


async def ask(host, question, form="invoke", config=CONFIG):
    runnable, make_input = host
    result = getattr(runnable, form)(make_input(question), config)
    if form == "astream":
        return [chunk async for chunk in result]
    return await result if form == "ainvoke" else list(result) if form == "stream" else result
