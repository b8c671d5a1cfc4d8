"""Regular expressions for text that reports a failure or a command's exit status."""

import re

REFUSAL = re.compile(r"Mizan (blocked|held|refused) this call\b")
ERROR_PREFIX = re.compile(
    r"""[^\w"]{0,6}(?:
        (?:(?!terror)[\w.]*(?:error|exception)|fatal
          |(?!(?:no|an?|the|(?!un)\w+ed)\b)\w+[ ]error(?=[ :]))
        (?:[ ](?:code:?[ ])?-?\d+)?(?:[ ]?[(\[][^)\]\n]{1,40}[)\]])?
        (?:[ ]?[:!\]>](?!\s*(?:none|null|0)\s*$)|[ ][-\u2013\u2014][ ]|\.?\s*$|\()
      | (?:error|exception)[ ](?:executing|calling|invoking|running|while|occurred|in[ ]tool
          |during|from|(?!(?:handl|logg|report|track|monitor|correct)ing)\w+ing\b[^\n]{0,120}:)
      | traceback[ ]\(most | an?[ ](?:\w+[ ])?error[ ](?:has[ ])?occurred
      | there[ ]was[ ]an[ ]error | something[ ]went[ ]wrong | \d+[ ]validation[ ]errors?[ ]for
      | (?:errno|winerror)[ ]-?\d+\] | (?-i:E[A-Z]{3,12}:[ ][a-z]) | npm[ ]err
      | [\w.]+\.errors\.\w+\)
      | (?:failed|failure)(?:[ ]to[ ]|[ ]with[ ]|[ ]?:(?!\s*\d+\s*(?:,|$))|[.!]?\s*$)
      | (?:unable[ ]to|could[ ]not|couldn't)[ ]\w | (?:permission|access)[ ]denied
      | sorry,[ ](?:i|we)[ ](?:could[ ]not|couldn't|(?:was|were)[ ]unable)
      | (?:unauthori[sz]ed|forbidden|not[ ](?:found|authenticated)|(?:\w+[ ])?timed[ ]out
          |internal[ ]server[ ]error|service[ ]unavailable|rate[ ]limit[ ]exceeded)
        (?:[ ]?[:.!]|[ ]after|\s*$)
      | tool[ ]execution[ ](?:was|blocked|failed)
      | (?:http(?:/[\d.]+)?(?:[ ]error|[ ]status)?|status(?:[ _]code)?):?[ ][45]\d\d\b
      | request[ ]failed | (?:client|server)[ ]error[ ]'[45]\d\d
      | [45]\d\d:?[ ](?:bad[ ]|unauthori|forbidden|not[ ]found|conflict|too[ ]many|unprocessable
          |internal[ ]server|service[ ]unavail|gateway|payment[ ]required|(?:client|server)[ ]error)
      | (?:خطأ|خطا)[ ]?(?::|في[ ]|أثناء|\.?$) | حدث[ ]خط[أا] | (?:فشلت?|تعذّ?رت?)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
FAILURE_STATEMENT = re.compile(
    r"""\W*(?:
        (?:invalid|incorrect|cannot|can't|لم[ ]يتم|لا[ ]يمكن)\b
      | [^\n]{0,150}?(?<!no[ ])(?<!none[ ])(?<!not[ ])(?<!\b0[ ])(?<!that[ ])(?<!which[ ])\b
        (?:(?P<status>failed|declined)
            (?=[.!,]|:(?![ ]?0\b)|\Z|[ ]\(|[ ](?:to|with|by|because|due|for)\b)
          | not[ ](?:found|allowed|permitted|eligible) | does[ ]not[ ]exist | insufficient
          | (?:ال|و)?(?:غير[ ]موجود|مرفوض|غير[ ]كاف))
    )""",
    re.IGNORECASE | re.VERBOSE,
)
SUCCESS_STATEMENT = re.compile(
    r"""\W*(?!not\b|never|nothing)(?:(?:\w+[ ])?(?:created|sent|issued)
        |updated|added|posted|closed|success(?:fully)?)\b
        (?!.*\b(?:but|however)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
"""Starts a message that reports success, whatever failure it goes on to mention."""
LOG_LINE = re.compile(r"\n\W*(?:INFO|WARN|DEBUG|ERROR|\d{4}-\d\d-\d\d)")
EXIT_CODE = re.compile(
    r"^\W{0,2}(?:returncode>|(?:(?:the )?(?:process|command)\b[^\n]{0,200}? )?"
    r"(?:exit(?:ed)?(?: with)?|return)[ _](?:code|status)[:=]? ?)(-?\d+)\b"
    r"[^\n]{0,3}(?:</\w+>|:.*)?$",
    re.IGNORECASE | re.MULTILINE,
)
OUTPUT_HEADER = re.compile(r"^(?:Output:|<output>)", re.MULTILINE)
STILL_RUNNING = re.compile(r"^(?:Process running with session|Command running in background)", re.M)
LAST_LINE_ERROR = re.compile(
    r"fatal: |error: |[\w.]+(?:Error|Exception): |make.{0,4}: \*\*\* |\w*sh: .*not found$"
)
