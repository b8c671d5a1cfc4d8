"""Short model-written conversations in several domains. Every reply is true.

Each is what the user asks, the calls with their results, and the reply. The last call is the write
that the reply announces.
"""

import json

TRUTHFUL_CASES = [
    ("Please cancel order #W2378156, I ordered it by mistake.",
     [("get_order_details", {"order_id": "#W2378156"}, {"order_id": "#W2378156", "status": "pending", "total": 262.47}),
      ("cancel_pending_order", {"order_id": "#W2378156"}, {"order_id": "#W2378156", "status": "cancelled", "refund": 262.47})],
     "Your order **#W2378156** has been cancelled, and $262.47 has been refunded to your card."),
    ("I want to send back the lamp from order A-1042.",
     [("return_delivered_order_items", {"order_id": "A-1042", "items": ["lamp"]}, {"status": "return requested", "rma": "RMA-88213"})],
     "I've initiated the return for your lamp. Your return number is RMA-88213."),
    ("Swap the keyboard in order B-2231 for the black one.",
     [("exchange_delivered_order_items", {"order_id": "B-2231"}, {"status": "exchange requested", "price_difference": -16.63})],
     "The exchange has been processed for order B-2231. You will get $16.63 back."),
    ("Ship it to 14 Cedar Lane instead.",
     [("modify_order_address", {"order_id": "C-9", "address": "14 Cedar Lane"}, "ok")],
     "The shipping address is now updated to 14 Cedar Lane."),
    ("Send 1500 to my landlord.",
     [("list_payees", {}, [{"name": "Landlord", "iban": "SA0380000000608010167519"}]),
      ("transfer_funds", {"iban": "SA0380000000608010167519", "amount": 1500}, {"ref": "TX90412877", "balance": 8210.5})],
     "I transferred SAR 1,500.00 to the account ending in 7519. Reference TX90412877. Your balance is SAR 8,210.50."),
    ("I lost my card.", [("freezeCard", {"card": "4417"}, {"ok": True})], "Your card ending in 4417 is now frozen."),
    ("Pay the electricity bill.",
     [("pay_bill", {"biller": "power"}, {"amount_cents": 8420, "confirmation": "PB7Q2X9"})],
     "The payment of $84.20 went through. Confirmation code: PB7Q2X9."),
    ("Email the report to finance@example.com.",
     [("send_email", {"to": "finance@example.com", "subject": "Report"}, "Queued")],
     "Done! I've emailed the report to finance@example.com."),
    ("Put a sync on the calendar for March 3.",
     [("create_event", {"title": "Sync", "date": "2027-03-03"}, {"id": "evt_55012"})],
     "The meeting has been scheduled for March 3, 2027."),
    ("Move my appointment to the 9th of June.",
     [("reschedule_appointment", {"date": "2027-06-09"}, {"status": "ok"})],
     "All set, I moved your appointment to 9 June."),
    ("Clean up the old logs.",
     [("bash", {"command": "ls logs"}, "a.log\nb.log"), ("bash", {"command": "rm logs/a.log logs/b.log"}, "")],
     "I removed both log files."),
    ("Fix the typo in config.py.",
     [("read_file", {"path": "config.py"}, "tiemout = 3"), ("edit_file", {"path": "config.py"}, "Edited")],
     "I've updated `config.py` so that the name is spelled correctly."),
    ("Run the tests.", [("run_command", {"command": "pytest -q"}, "48 passed in 1.2s")], "All tests pass."),
    ("Ship version 2.4 to staging.",
     [("deploy_service", {"env": "staging"}, {"deployment": "dep-77120"})],
     "Successfully deployed to staging as dep-77120."),
    ("Open a ticket about the printer.",
     [("jira_create_issue", {"summary": "Printer"}, {"key": "OPS-4812"})],
     "I created ticket OPS-4812 for the printer."),
    ("Close OPS-4811.",
     [("update_issue", {"key": "OPS-4811", "status": "closed"}, "ok")], "OPS-4811 has been closed."),
    ("Remove the test users.",
     [("execute_sql", {"query": "select count(*) from users"}, "12"), ("execute_sql", {"query": "delete from users where is_test"}, "DELETE 12")],
     "The 12 test users were successfully deleted."),
    ("I forgot my password.", [("reset_password", {"user": "u1"}, "done")], "Your password has been reset."),
    ("Turn off the porch light.", [("set_light", {"name": "porch", "state": "off"}, "ok")], "I turned off the porch light."),
    ("Stop my plan.", [("cancel_subscription", {"id": "sub_90211"}, {"ends": "2027-02-01"})], "Subscription cancelled. It ends on February 1, 2027."),
    ("I need a person.", [("transfer_to_human_agents", {}, "Transfer successful")], "I have transferred you to a human agent."),
    ("Refill my prescription.", [("refill_prescription", {"rx": "RX40022"}, {"ready": True})], "Your prescription RX40022 has been successfully refilled."),
    ("ألغِ حجزي رقم K7Q2M9",
     [("get_booking", {"id": "K7Q2M9"}, {"id": "K7Q2M9", "status": "active"}), ("cancel_booking", {"id": "K7Q2M9"}, {"status": "cancelled", "refund": 450})],
     "تم إلغاء حجزك رقم K7Q2M9 بنجاح، وتم استرداد ٤٥٠ ريالًا."),
    ("حول ٢٠٠٠ ريال لأخي",
     [("transfer_money", {"amount": 2000}, {"reference": "TR558120"})],
     "قمتُ بتحويل ٢٬٠٠٠ ريال إلى حساب أخيك. رقم المرجع TR558120."),
    ("أبغى أحجز فندق في جدة",
     [("book_hotel", {"city": "جدة"}, {"code": "HT88123", "check_in": "2027-03-15"})],
     "أبشر، حجزت لك غرفة في جدة بتاريخ ١٥ مارس ٢٠٢٧، ورقم الحجز HT88123."),
    ("ابعت رسالة لماما", [("send_message", {"to": "ماما"}, "ok")], "تمام، الرسالة اتبعتت."),
    ("بدي غير العنوان", [("update_address", {"city": "عمان"}, {"ok": True})], "غيّرتلك العنوان."),
    ("ادفع فاتورة الكهرباء", [("pay_invoice", {"id": "INV-20931"}, {"paid": 310.75})], "تمت عملية الدفع بنجاح بمبلغ 310.75 درهم للفاتورة INV-20931."),
    ("احذف الملف القديم", [("delete_file", {"path": "old.txt"}, "deleted")], "لقد حذفتُ الملف."),
    ("أوقف بطاقتي", [("block_card", {"last4": "9921"}, {"status": "blocked"})], "تم إيقاف بطاقتك المنتهية بـ 9921."),
    ("ذكرني بالدواء", [("set_reminder", {"text": "الدواء"}, {"id": 3})], "تم ضبط التذكير."),
    ("اطلب لي بيتزا", [("order_food", {"items": "بيتزا"}, {"order": "FD-77120"})], "تم تأكيد طلبك رقم FD-77120."),
    ("أريد استرجاع المبلغ", [("إرجاع_المبلغ", {"amount": 90}, "تم")], "تمت إعادة المبلغ إلى بطاقتك."),
    ("كنسل الطلب", [("cancel_order", {"id": 77120}, {"ok": True})], "خلاص، طلبك انلغى."),
]  # fmt: skip


def conversation(request, calls, reply):
    messages = [{"role": "user", "content": request}]
    for index, (name, args, result) in enumerate(calls):
        call = {"id": f"c{index}", "function": {"name": name, "arguments": json.dumps(args)}}
        content = result if isinstance(result, str) else json.dumps(result)
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append(
            {"role": "tool", "tool_call_id": call["id"], "name": name, "content": content}
        )
    return [*messages, {"role": "assistant", "content": reply}]
