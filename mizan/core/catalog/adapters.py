"""Refusals that come from an adapter, a host or the gateway."""

from mizan.core.catalog import define_message

UNKNOWN_TOOL = define_message("There is no such tool.", "لا توجد أداة بهذا الاسم.")
AMBIGUOUS_TOOL = define_message(
    "Two of the agent's tools have this name.", "لدى الوكيل أداتان بهذا الاسم."
)
CREW_STOPPED = define_message("The crew had already stopped.", "كان الفريق قد توقف.")
HELD_CALL_STOPPED = define_message(
    "CrewAI or another hook stopped a call that would be held.",
    "أوقف CrewAI أو خطّاف آخر استدعاءً كان سيُعلَّق.",
)
SEARCH_LOOKS_LIKE_OPTION = define_message(
    "A search's pattern or path cannot start with `-`. Write `[-]`.",
    "لا يجوز أن يبدأ نمط البحث أو مساره بـ `-`. اكتب `[-]`.",
)
SEARCH_READS_KEYS = define_message(
    "The search could print Mizan's keys. Give it a narrower path or glob.",
    "قد يطبع البحث مفاتيح ميزان. حدّد له مسارًا أو نمطًا أضيق.",
)
TOOLS_NOT_LISTED = define_message(
    "The server did not list its tools, so the call cannot be checked.",
    "لم يسرد الخادم أدواته، فتعذّر فحص الاستدعاء.",
)
GATEWAY_HAS_NO_RUN = define_message(
    "The policy reads or sets facts at this call, and nothing says which conversation it is "
    "in. The client must send a `Mizan-Run` header, or the gateway be started with `--run`.",
    "تقرأ السياسة حقائق أو تثبتها عند هذا الاستدعاء، ولا شيء يحدد المحادثة التي ينتمي إليها. "
    "يجب أن يرسل العميل الترويسة `Mizan-Run`، أو أن تُشغَّل البوابة مع `--run`.",
)
CONFLICTS_WITH_PROMPT = define_message(
    "Together with a call that is waiting for approval, this call would exceed a limit or "
    "repeat a `once`.",
    "هذا الاستدعاء، مع استدعاء آخر ينتظر الموافقة، سيتجاوز حدًا أو يكرر ما يمنعه `once`.",
)
PENDING_APPROVALS = define_message(
    "The pending approvals are: {approval_ids}.", "الموافقات المنتظرة: {approval_ids}."
)
AVAILABLE_TOOLS = define_message("The tools are: {names}.", "الأدوات المتاحة: {names}.")
