name: mizan
version: "1"
description: Checks each tool call against a Mizan policy, and signs a receipt for it.
provides_hooks: [pre_llm_call, pre_tool_call, post_tool_call, transform_llm_output, on_session_end]
