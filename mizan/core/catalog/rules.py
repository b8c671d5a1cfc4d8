"""Reasons for a policy's default decision, and for a rule that has no `reason`."""

from mizan.core.catalog import define_message

DEFAULT_ALLOW = define_message(
    "No rule matches, and the policy's default is to allow.",
    "لا تنطبق أي قاعدة، والإجراء الافتراضي في السياسة هو السماح.",
)
DEFAULT_HOLD = define_message(
    "No rule matches, and the policy's default is to ask a person.",
    "لا تنطبق أي قاعدة، والإجراء الافتراضي في السياسة هو طلب موافقة شخص.",
)
DEFAULT_BLOCK = define_message("No rule allows this call.", "لا توجد قاعدة تسمح بهذا الاستدعاء.")
RULE_ALLOWS = define_message(
    "Rule `{rule_id}` allows this call.", "تسمح القاعدة `{rule_id}` بهذا الاستدعاء."
)
RULE_HOLDS = define_message(
    "Rule `{rule_id}` holds this call.", "تعلّق القاعدة `{rule_id}` هذا الاستدعاء."
)
RULE_BLOCKS = define_message(
    "Rule `{rule_id}` blocks this call.", "تحظر القاعدة `{rule_id}` هذا الاستدعاء."
)
WITHIN_LIMIT = define_message(
    "Limit `{rule_id}` counts this call.", "يحتسب الحد `{rule_id}` هذا الاستدعاء."
)
