format: 1
name: tools/offered
settings:
  model: fixture-model
  provider: test-fixture
  tools:
  - {name: ask_model, takes: "question: str", description: "Ask a language model one question. It has no tools and sees none of this conversation."}
  - {name: image, takes: 'prompt: str, shape: "landscape" | "portrait" | "square" = "square"', description: "Make a picture from a description, and save it for the user."}
  - {name: page_links, takes: "url: str, external: bool = false", description: "List the links on a web page that stay on its site, or with external=true, those to other sites."}
  - {name: read_file, takes: "path: str", description: "Read a text file, given its path in the working folder."}
  - {name: read_page, takes: "url: str", description: "Get the readable text of a web page, given its whole URL."}
  - {name: run_python, takes: "code: str", description: "Run Python code in a sandbox, and get what it prints and the value of its last line.\n\nNothing is kept between calls. There are no files, network, input() or third-party packages, and time and\nmemory are limited. It is a subset of Python: avoid yield, del, method decorators and subclassing built-in\ntypes. You can import math, statistics, decimal, random, re, json, csv, datetime, collections, itertools,\nfunctools and dataclasses."}
  - {name: run_shell, takes: "command: str", description: "Run a command with sh in the working folder, and get its output and exit status.\n\nIt gets no input and has a time limit. Whatever it leaves running is stopped."}
  - {name: web_search, takes: "query: str", description: "Search the web, and get the title, URL and a snippet of each result."}
  - {name: write_file, takes: "path: str, text: str", description: "Write a text file, given its path in the working folder. This replaces all that the file held."}
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Call none.
  - assistant: |-
      fixture 34: Call none.
    usage: {input: 10, output: 5}
    key: e1a275930ebed5c06356374353e550c4/c4215e9cecfb
end: true
