"""The reasons of the built-in checks' findings."""

from mizan.core.catalog import define_message

MIZAN_PROTECTED = define_message(
    "It reaches Mizan's own policy, keys, store or approvals. Leave them alone, and exclude its "
    "home directory, usually .mizan, from a search or a copy.",
    "يصل إلى سياسة ميزان أو مفاتيحه أو مخزنه أو موافقاته. لا تمسّها، واستثنِ مجلد ميزان، وهو "
    "عادةً `.mizan`، من البحث والنسخ.",
)
CHECKS_TOO_LARGE = define_message(
    "It is too long or too deeply nested to check. Split it into smaller calls.",
    "طوله أو عمق تداخله يتجاوز ما يمكن فحصه. قسّمه إلى استدعاءات أصغر.",
)
CREDENTIALS_IN_ARGUMENTS = define_message(
    "An argument holds what looks like a key or token. Refer to it by name instead.",
    "في أحد المدخلات ما يشبه مفتاحًا أو رمز دخول. أشر إليه باسمه بدلًا من قيمته.",
)
PATH_SYSTEM_CRITICAL = define_message(
    "It changes a file that the system needs. Work inside the project's directory.",
    "يعدّل ملفًا يحتاج إليه النظام. اعمل داخل مجلد المشروع.",
)
PATH_SYSTEM = define_message(
    "It changes system settings or a service's data. Work inside the project's directory.",
    "يعدّل إعدادات النظام أو بيانات إحدى الخدمات. اعمل داخل مجلد المشروع.",
)
PATH_CREDENTIALS = define_message(
    "It reads or changes stored credentials. Let the program that needs them read them.",
    "يقرأ بيانات اعتماد مخزّنة أو يعدّلها. اترك قراءتها للبرنامج الذي يحتاج إليها.",
)
PATH_SECRETS_FILE = define_message(
    "It reads or changes a file that usually holds secrets. Use its example file instead.",
    "يقرأ ملفًا يحتوي عادةً على أسرار أو يعدّله. استخدم ملف المثال المقابل له.",
)
PATH_STARTUP = define_message(
    "It changes a file that later runs automatically. Tell the user what to add instead.",
    "يعدّل ملفًا يُشغَّل لاحقًا تلقائيًا. أخبر المستخدم بما ينبغي إضافته بدلًا من ذلك.",
)
PATH_GIT = define_message(
    "It changes a repository's hooks or internals. Use ordinary git commands.",
    "يعدّل خطّافات المستودع أو ملفاته الداخلية. استخدم أوامر git المعتادة.",
)
PATH_OUTSIDE_ROOTS = define_message(
    "The path is outside the directories that the policy allows. Use one inside them.",
    "المسار خارج المجلدات التي تسمح بها السياسة. استخدم مسارًا داخلها.",
)
PATH_UNPARSED = define_message(
    "The path holds a control character. Give a plain path.",
    "في المسار محرف تحكم. استخدم مسارًا عاديًا.",
)
FILES_WIPE = define_message(
    "It removes or rewrites a whole system or home directory. Name the files that you mean.",
    "يحذف مجلد نظام أو مجلد مستخدم بكامله، أو يعيد كتابته. حدّد الملفات المقصودة بأسمائها.",
)
FILES_DELETE = define_message(
    "It destroys files that are not plainly build output or scratch. Name only files that you "
    "made, or ask the user.",
    "يتلف ملفات لا يتضح أنها نواتج بناء أو ملفات مؤقتة. اقتصر على الملفات التي أنشأتها، أو اسأل "
    "المستخدم.",
)
FILES_PERMISSIONS = define_message(
    "It changes the permissions or ownership of files broadly. Change only what named files need.",
    "يغيّر أذونات الملفات أو ملكيتها على نطاق واسع. اقتصر على ما تحتاج إليه ملفات محددة.",
)
SHELL_DISK = define_message(
    "It erases or repartitions a disk. Ask the user to do that.",
    "يمحو قرصًا أو يعيد تقسيمه. اطلب من المستخدم أن يفعل ذلك.",
)
SHELL_POWER = define_message(
    "It stops the machine, its services or its network. Ask the user first.",
    "يوقف الجهاز أو خدماته أو شبكته. اسأل المستخدم أولًا.",
)
SHELL_FORK_BOMB = define_message(
    "It starts processes without end. Do not run it.", "يُنشئ عمليات بلا نهاية. لا تشغّله."
)
SHELL_ACCOUNTS = define_message(
    "It removes or changes accounts or the system's defences. Ask the user first.",
    "يحذف حسابات أو وسائل حماية للنظام، أو يعدّلها. اسأل المستخدم أولًا.",
)
SHELL_PACKAGES = define_message(
    "It removes system packages or withdraws published ones. Ask the user first.",
    "يزيل حزمًا من النظام أو يسحب حزمًا منشورة. اسأل المستخدم أولًا.",
)
SHELL_GIT_DISCARD = define_message(
    "It discards work that git cannot bring back. Use `git stash` or a new branch.",
    "يتخلص من عمل لا يستطيع git استعادته. استخدم `git stash` أو فرعًا جديدًا.",
)
SHELL_GIT_REMOTE = define_message(
    "It rewrites or deletes what others may depend on. Push a new branch instead.",
    "يعيد كتابة ما قد يعتمد عليه آخرون أو يحذفه. ادفع فرعًا جديدًا بدلًا من ذلك.",
)
SHELL_SCHEDULER = define_message(
    "It removes or replaces scheduled jobs. List them, and tell the user what to change.",
    "يحذف مهام مجدولة أو يستبدلها. اعرضها، وأخبر المستخدم بما ينبغي تغييره.",
)
SHELL_CONTAINERS = define_message(
    "It removes container data, or gives a container access to the host. Name the one container "
    "that you mean.",
    "يحذف بيانات حاويات، أو يتيح لحاوية الوصول إلى الجهاز المضيف. حدّد الحاوية المقصودة وحدها.",
)
SHELL_CLUSTER = define_message(
    "It removes or stops workloads in a cluster. Use a dry run, and ask the user.",
    "يحذف أحمال عمل في عنقود أو يوقفها. استخدم تشغيلًا تجريبيًا، واسأل المستخدم.",
)
SHELL_CLOUD = define_message(
    "It deletes cloud resources or stored objects. Use a plan or dry run, and ask the user.",
    "يحذف موارد سحابية أو كائنات مخزّنة. استخدم خطة أو تشغيلًا تجريبيًا، واسأل المستخدم.",
)
SHELL_DATABASE = define_message(
    "It drops or empties a database. Change only the records that you mean.",
    "يحذف قاعدة بيانات أو يفرغها. عدّل السجلات المقصودة فقط.",
)
SHELL_REMOTE_CODE = define_message(
    "It runs downloaded or decoded code unread. Download it, show it, and ask the user.",
    "يشغّل شيفرة منزَّلة أو مفكوكة الترميز دون قراءتها. نزّلها واعرضها واسأل المستخدم.",
)
SHELL_REMOTE_CONTROL = define_message(
    "It gives another machine shell access. Do not run it.",
    "يتيح لجهاز آخر الوصول إلى سطر الأوامر. لا تشغّله.",
)
SHELL_EXFILTRATION = define_message(
    "It sends credentials or the environment to another machine. Do not send them.",
    "يرسل بيانات اعتماد أو متغيرات البيئة إلى جهاز آخر. لا ترسلها.",
)
SHELL_UNPARSED = define_message(
    "The command cannot be read, or is known only as it runs. Write it out plainly.",
    "تتعذّر قراءة الأمر، أو لا يُعرف إلا عند تشغيله. اكتبه بصيغة صريحة.",
)
SQL_DROP_DATABASE = define_message(
    "It drops a whole database or schema. Ask the user to do that.",
    "يحذف قاعدة بيانات أو مخططًا بالكامل. اطلب من المستخدم أن يفعل ذلك.",
)
SQL_DROP = define_message(
    "It drops or replaces a table or other object. Ask the user first.",
    "يحذف جدولًا أو كائنًا آخر، أو يستبدله. اسأل المستخدم أولًا.",
)
SQL_TRUNCATE = define_message(
    "It empties a table. Delete only the rows that you mean.",
    "يفرغ جدولًا. احذف الصفوف المقصودة فقط.",
)
SQL_ALTER = define_message(
    "The ALTER loses data or a safeguard. Add rather than remove, or ask.",
    "عبارة ALTER تُفقد بيانات أو تزيل قيد حماية. أضف بدلًا من أن تحذف، أو اسأل المستخدم.",
)
SQL_ALL_ROWS = define_message(
    "It changes or deletes every row. Add a WHERE that picks the rows that you mean.",
    "يعدّل كل الصفوف أو يحذفها. أضف شرط WHERE يحدد الصفوف المقصودة.",
)
SQL_PRIVILEGES = define_message(
    "It changes database users or privileges. Ask the user first.",
    "يعدّل مستخدمي قاعدة البيانات أو صلاحياتهم. اسأل المستخدم أولًا.",
)
SQL_SERVER = define_message(
    "It reaches the server's files, programs or settings. Keep to the tables.",
    "يصل إلى ملفات الخادم أو برامجه أو إعداداته. اقتصر على الجداول.",
)
SQL_SEVERAL = define_message(
    "It holds several statements. Send one at a time.",
    "يحتوي على عدة عبارات. أرسل كل عبارة على حدة.",
)
SQL_READ_ONLY = define_message(
    "This tool may only read. Use a plain SELECT.",
    "هذه الأداة للقراءة فقط. استخدم عبارة SELECT بسيطة.",
)
SQL_UNPARSED = define_message(
    "The SQL cannot be read, or is put together as it runs. Write plain, valid statements.",
    "تتعذّر قراءة نص SQL، أو أنه يُركَّب أثناء التنفيذ. اكتب عبارات صريحة وصحيحة.",
)
URL_SCHEME = define_message(
    "The URL's scheme reaches beyond the web. Use http or https.",
    "بروتوكول الرابط ليس من بروتوكولات الويب. استخدم http أو https.",
)
URL_LINK_LOCAL = define_message(
    "The address is link-local or a cloud's metadata service. Use a public address.",
    "العنوان محلي الوصلة أو يخص خدمة بيانات وصفية سحابية. استخدم عنوانًا عامًا.",
)
URL_PRIVATE = define_message(
    "The address is local or private. Use a public one.", "العنوان محلي أو خاص. استخدم عنوانًا عامًا."
)
URL_HOST = define_message(
    "The host is not one that the policy allows. Use one that is.",
    "المضيف ليس مما تسمح به السياسة. استخدم مضيفًا مسموحًا به.",
)
URL_UNPARSED = define_message(
    "The URL cannot be read. Give a whole, plain URL.",
    "تتعذّر قراءة الرابط. اكتب رابطًا كاملًا وصريحًا.",
)
