"""The reasons that a policy and its rules give."""

from mizan.core.catalog import ARABIC_BY_ENGLISH, define_message

NO_POLICY = define_message("There is no policy.", "لا توجد سياسة.")
CASE_MISMATCH = define_message(
    "Rule `{rule_id}` names it in another letter case.",
    "تذكر القاعدة `{rule_id}` اسم الأداة بحالة أحرف مختلفة.",
)
TOO_MANY_UNCERTAIN_FACTS = define_message(
    "Too many facts depend on calls that have not finished. Make this call alone.",
    "حقائق كثيرة تتوقف على استدعاءات لم تنتهِ. أجرِ هذا الاستدعاء منفردًا.",
)
SHADOW_HOLD = define_message(
    "Shadow mode: the policy would hold this call.",
    "وضع المراقبة: كانت السياسة ستعلّق هذا الاستدعاء.",
)
SHADOW_BLOCK = define_message(
    "Shadow mode: the policy would block this call.",
    "وضع المراقبة: كانت السياسة ستحظر هذا الاستدعاء.",
)

POSSIBLE_REPEAT = define_message(
    "Rule `{rule_id}` allows this once, and an earlier try may have had its effect.",
    "تسمح القاعدة `{rule_id}` بهذا مرة واحدة، وربما تحقق أثره في محاولة سابقة.",
)

CALL_REJECTED = define_message(
    "Rule `{rule_id}` does not accept the call: {problem}.",
    "لا تقبل القاعدة `{rule_id}` الاستدعاء: {problem}.",
)
# Values of `problem`. Those of conditions are in `conditions`.
NO_USER = define_message(
    "its limit is per user, and the call has no user", "حدّها لكل مستخدم، ولا مستخدم لهذا الاستدعاء"
)
NO_AGENT = define_message(
    "its limit is per agent, and the call has no agent", "حدّها لكل وكيل، ولا وكيل لهذا الاستدعاء"
)
ARGUMENT_MISSING = define_message("argument `{name}` is missing", "المُدخَل `{name}` مفقود")
ARGUMENT_FAILS_SCHEMA = define_message(
    "argument `{name}` fails the `{keyword}` check", "المُدخَل `{name}` لا يجتاز فحص `{keyword}`"
)
ARGUMENT_FAILS_TYPE = define_message(
    "argument `{name}` fails the `type: {types}` check: got {actual}",
    "المُدخَل `{name}` لا يجتاز فحص `type: {types}`، والموجود {actual}",
)
ARGUMENT_NOT_JSON = define_message(
    "argument `{name}` is not JSON data", "المُدخَل `{name}` ليس بيانات JSON"
)
ARGUMENT_INVALID_TEXT = define_message(
    "argument `{name}` contains a NUL character or invalid Unicode",
    "في المُدخَل `{name}` محرف NUL أو ترميز يونيكود غير صالح",
)
ARGUMENT_NOT_FINITE = define_message(
    "argument `{name}` is not a finite number", "المُدخَل `{name}` ليس عددًا منتهيًا"
)
ARGUMENT_OUT_OF_RANGE = define_message(
    "argument `{name}` has an integer that does not fit in 64 bits",
    "في المُدخَل `{name}` عدد صحيح لا تتسع له 64 بتًا",
)
ARGUMENT_TOO_DEEP = define_message(
    "argument `{name}` is nested too deeply: the limit is {limit} levels",
    "المُدخَل `{name}` يتجاوز الحد الأقصى لمستويات التداخل: {limit}",
)
ARGUMENT_INVALID_KEY = define_message(
    "argument `{name}` has a key that is neither a string nor an integer",
    "في المُدخَل `{name}` مفتاح ليس نصًا ولا عددًا صحيحًا",
)
ARGUMENT_UNSUPPORTED_TYPE = define_message(
    "argument `{name}` must be JSON data, got the type `{type}`",
    "يجب أن يكون المُدخَل `{name}` بيانات JSON، والموجود من النوع `{type}`",
)
ARGUMENT_TOO_PRECISE = define_message(
    "argument `{name}` has more digits than can be compared exactly",
    "في المُدخَل `{name}` من الخانات أكثر مما يمكن مقارنته بدقة",
)

REQUIREMENT_UNMET = define_message("Rule `{rule_id}` {problem}.", "القاعدة `{rule_id}` {problem}.")
# Values of `problem`.
PROOF_TIMEOUT = define_message(
    "requires `{goal}`, which was not decided in time", "تشترط `{goal}`، ولم يُحسم ذلك ضمن المهلة"
)
FACTS_INCONSISTENT = define_message(
    "cannot be applied: the run's facts contradict the axioms",
    "يتعذّر تطبيقها: حقائق الجلسة تناقض المسلّمات",
)
PROOF_TOO_LONG = define_message(
    "requires `{goal}`, whose proof is too long for a receipt",
    "تشترط `{goal}`، وبرهان ذلك أطول من أن يتسع له إيصال",
)
FACTS_NEED_APPROVAL = define_message(
    "needs a person to grant {facts} for the rest of this run",
    "تحتاج إلى شخص يمنح {facts} لبقية هذه الجلسة",
)
FACTS_MISSING = define_message(
    "requires `{goal}`, and this run lacks {facts}", "تشترط `{goal}`، وتفتقر هذه الجلسة إلى {facts}"
)
GOAL_UNPROVABLE = define_message(
    "requires `{goal}`, which does not follow from this run's facts",
    "تشترط `{goal}`، وهذا لا يلزم عن حقائق هذه الجلسة",
)
FACT_LIST = define_message("`{fact}` and {remaining}", "`{fact}` و{remaining}")

# The parts of a limit's description.
ONE_CALL = define_message("1 call", "استدعاء واحد")
CALL_COUNT = define_message("{count} calls", "{count} من الاستدعاءات")
SUM = define_message("a sum of {amount}", "مجموع قدره {amount}")
LIMIT_BY_SCOPE = {
    "run": define_message("{quantity} per run", "{quantity} لكل جلسة"),
    "user": define_message("{quantity} per user", "{quantity} لكل مستخدم"),
    "agent": define_message("{quantity} per agent", "{quantity} لكل وكيل"),
    "expression": define_message("{quantity} per `{expression}`", "{quantity} لكل `{expression}`"),
    "all": define_message("{quantity} in all", "{quantity} إجمالًا"),
}
WINDOWED_LIMIT_BY_SCOPE = {
    scope: define_message(f"{limit} in {{window}}", f"{ARABIC_BY_ENGLISH[limit]} خلال {{window}}")
    for scope, limit in LIMIT_BY_SCOPE.items()
}
