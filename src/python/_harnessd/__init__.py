"""Runs users' Python for the server. It needs only the standard library, until their code brings LangChain."""
